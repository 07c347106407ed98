BEGIN TRANSACTION;
CREATE TABLE convoy_notices (
	id TEXT NOT NULL, 
	run VARCHAR(80) NOT NULL, 
	cluster TEXT, 
	event VARCHAR(20) NOT NULL, 
	message TEXT NOT NULL, 
	created DOUBLE NOT NULL, 
	tries INTEGER NOT NULL, 
	due DOUBLE, 
	PRIMARY KEY (id)
);
INSERT INTO "convoy_notices" VALUES('vgg-a-48e43d55/1/finished','vgg-a-48e43d55','embedded','finished','',1.79906634204061079019e+09,0,NULL);
INSERT INTO "convoy_notices" VALUES('eval-6fa6f9f1/1/finished','eval-6fa6f9f1','embedded','finished','',1.79906636555450749398e+09,0,1.7990663655545082092e+09);
CREATE TABLE convoy_runs (
	id VARCHAR(80) NOT NULL, 
	kind VARCHAR(20) NOT NULL, 
	created DOUBLE NOT NULL, 
	status VARCHAR(20) NOT NULL, 
	reason TEXT, 
	attempt INTEGER NOT NULL, 
	cluster TEXT, 
	share DOUBLE NOT NULL, 
	queued_at DOUBLE NOT NULL, 
	heartbeat DOUBLE NOT NULL, 
	process TEXT, 
	ray_job TEXT, 
	follower TEXT, 
	setbacks INTEGER DEFAULT '0' NOT NULL, 
	resumed_step BIGINT DEFAULT '0' NOT NULL, 
	has_left_queue BOOLEAN DEFAULT 0 NOT NULL, 
	ended_at DOUBLE, 
	is_untracked BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "convoy_runs" VALUES('vgg-a-48e43d55','train',1.79906600916316533091e+09,'finished',NULL,1,'embedded',0.0,1.79906600940830349926e+09,1.79906633980919623372e+09,'node pid:[1] 145997 29065',NULL,'node pid:[1] 143112 28591',0,0,1,1.79906634207764577868e+09,0);
INSERT INTO "convoy_runs" VALUES('eval-6fa6f9f1','eval',1.79906634265269494061e+09,'finished',NULL,1,'embedded',0.0,1.79906634298841619492e+09,1.79906636542114090919e+09,'node pid:[1] 179368 3015',NULL,'node pid:[1] 143112 28591',0,0,1,1.79906636558237290383e+09,0);
CREATE TABLE convoy_supervisors (
	process TEXT NOT NULL, 
	cluster TEXT NOT NULL, 
	heartbeat DOUBLE NOT NULL, 
	is_stand_in BOOLEAN NOT NULL, 
	PRIMARY KEY (process)
);
CREATE INDEX ix_convoy_runs_status ON convoy_runs (status);
CREATE INDEX ix_convoy_notices_due ON convoy_notices (due);
COMMIT;
