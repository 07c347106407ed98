BEGIN TRANSACTION;
CREATE TABLE convoy_locks (
	name VARCHAR(64) NOT NULL, 
	process TEXT NOT NULL, 
	taken DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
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
INSERT INTO "convoy_notices" VALUES('vgg-a-ae91dc04/1/finished','vgg-a-ae91dc04','embedded','finished','',1799416508.2587161,0,1799416508.2587163);
INSERT INTO "convoy_notices" VALUES('eval-dad5b523/1/finished','eval-dad5b523','embedded','finished','',1799416516.0531352,0,1799416516.0531354);
INSERT INTO "convoy_notices" VALUES('vgg-a-f3b6189e/1/finished','vgg-a-f3b6189e','embedded','finished','',1799416550.596226,0,1799416550.5962265);
INSERT INTO "convoy_notices" VALUES('eval-017cb494/1/finished','eval-017cb494','embedded','finished','',1799416556.6395307,0,1799416556.6395309);
INSERT INTO "convoy_notices" VALUES('vgg-a-be2afa6a/1/finished','vgg-a-be2afa6a','embedded','finished','',1799416578.7246561,0,1799416578.7246566);
INSERT INTO "convoy_notices" VALUES('eval-b0abfa05/1/finished','eval-b0abfa05','embedded','finished','',1799416585.6516085,0,1799416585.6516089);
INSERT INTO "convoy_notices" VALUES('study-9a7f68ad/1/finished','study-9a7f68ad','embedded','finished','',1799416586.1113427,0,1799416586.1113429);
INSERT INTO "convoy_notices" VALUES('vgg-a-e79866fe/1/finished','vgg-a-e79866fe','embedded','finished','',1799416617.3574531,0,1799416617.3574534);
INSERT INTO "convoy_notices" VALUES('vgg-a-d238cb48/1/finished','vgg-a-d238cb48','embedded','finished','',1799416642.4005671,0,1799416642.4005673);
INSERT INTO "convoy_notices" VALUES('eval-e1617712/1/finished','eval-e1617712','embedded','finished','',1799416649.3043807,0,1799416649.3043811);
INSERT INTO "convoy_notices" VALUES('sweep-5602f47b/1/finished','sweep-5602f47b','embedded','finished','',1799416650.2325342,0,1799416650.2325347);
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
	head TEXT, 
	needs_gpus BOOLEAN DEFAULT 0 NOT NULL, 
	runtime_env TEXT, 
	ended_at DOUBLE, 
	is_untracked BOOLEAN DEFAULT 0 NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "convoy_runs" VALUES('vgg-a-ae91dc04','train',1799416463.5041637,'finished',NULL,1,'embedded',0.0,1799416463.6318021,1799416507.2926016,'node pid:[1] 1445335 32157',NULL,'node pid:[1] 1444950 32103',0,0,1,NULL,0,NULL,1799416508.2702594,0);
INSERT INTO "convoy_runs" VALUES('eval-dad5b523','eval',1799416508.5043314,'finished',NULL,1,'embedded',0.0,1799416508.596725,1799416515.5883763,'node pid:[1] 1449832 865',NULL,'node pid:[1] 1444950 32103',0,0,1,NULL,0,NULL,1799416516.0735085,0);
INSERT INTO "convoy_runs" VALUES('study-9a7f68ad','study',1799416516.3069596,'finished',NULL,1,'embedded',0.0,1799416516.3094335,1799416583.2211139,'node pid:[1] 1450600 899',NULL,'node pid:[1] 1444950 32103',0,0,1,NULL,0,NULL,1799416586.1205783,0);
INSERT INTO "convoy_runs" VALUES('sweep-5602f47b','sweep',1799416586.2270768,'finished',NULL,1,'embedded',0.0,1799416586.2373459,1799416647.2569382,'node pid:[1] 1457594 2122',NULL,'node pid:[1] 1444950 32103',0,0,1,NULL,0,NULL,1799416650.2388375,0);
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
