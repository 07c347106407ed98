const make = (tag, properties = {}, ...children) => {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
};

function followDataChoice(choice) {
  const follow = () => {
    for (const field of all("[data-needs-data]")) field.hidden = field.querySelector("input").disabled = !choice.value;
  };
  choice.addEventListener("change", follow);
  addEventListener("pageshow", follow);
  follow();
}

function slideThroughFrames(slider) {
  const frames = all("[data-frame]");
  const show = () => {
    frames.forEach((frame, position) => (frame.hidden = position !== slider.value - 1));
    slider.ariaValueText = slider.nextElementSibling.value = frames[slider.value - 1].dataset.frame;
  };
  slider.addEventListener("input", show);
  show();
}

// A mark's x and y are fractions of its image's width and height.
function markParts(area, chooser) {
  const [part, pictures] = [document.getElementById("part"), area.querySelector(".pictures")];
  const arrows = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  const isCurrent = (mark) => mark.part.toLowerCase() === part.value.trim().toLowerCase();
  let marks = [];

  function draw() {
    const names = [...new Set(marks.map((mark) => mark.part))];
    const colour = (name) => `c${names.indexOf(name) % 8}`;
    all(".mark", pictures).forEach((dot) => dot.remove());
    for (const mark of marks) {
      const style = `left: ${100 * mark.x}%; top: ${100 * mark.y}%`;
      pictures.children[mark.image].append(make("span", { className: `mark ${colour(mark.part)}`, style }));
    }
    const buttons = names.map((name) => {
      const count = marks.filter((mark) => mark.part === name).length;
      const onclick = () => ((part.value = name), draw());
      const properties = { type: "button", className: "small", ariaPressed: isCurrent({ part: name }), onclick };
      const swatch = make("span", { className: `swatch ${colour(name)}` });
      return make("button", properties, swatch, `${name}: ${count} of ${pictures.children.length}`);
    });
    document.getElementById("parts").replaceChildren(...buttons);
    area.querySelector("[name=marks]").value = JSON.stringify(marks);
  }

  function place(image, x, y) {
    if (!part.value.trim()) return part.focus();
    const own = marks.find((mark) => mark.image === image && isCurrent(mark));
    if (own) Object.assign(own, { x, y });
    else marks.push({ image, part: marks.find(isCurrent)?.part ?? part.value.trim(), x, y });
    draw();
  }

  function pictureOf(file, image) {
    const [photo, crop] = [make("img", { alt: file.name, draggable: false }), make("span", { className: "crop" })];
    if (new RegExp(area.dataset.asStored, "i").test(file.name)) photo.style.imageOrientation = "none";
    photo.onload = () => {
      const side = `${Math.min(photo.width, photo.height) * area.dataset.cropShare}px`;
      Object.assign(crop.style, { width: side, height: side });
    };
    Object.assign(new FileReader(), { onload: ({ target }) => (photo.src = target.result) }).readAsDataURL(file);
    const onclick = ({ clientX, clientY }) => {
      const { left, top, width, height } = photo.getBoundingClientRect();
      place(image, (clientX - left) / width, (clientY - top) / height);
    };
    const onkeydown = (event) => {
      const own = marks.find((mark) => mark.image === image && isCurrent(mark));
      const move = (from, step) => Math.min(1, Math.max(0, (from ?? 0.5) + step / 50));
      if (event.key in arrows) {
        event.preventDefault();
        place(image, move(own?.x, arrows[event.key][0]), move(own?.y, arrows[event.key][1]));
      } else if (["Delete", "Backspace"].includes(event.key)) {
        marks = marks.filter((mark) => mark !== own);
        draw();
      }
    };
    const properties = { className: "picture", tabIndex: 0, role: "application", ariaLabel: `Mark ${file.name}` };
    return make("div", { ...properties, onclick, onkeydown }, photo, crop);
  }

  function startAnew() {
    marks = [];
    area.hidden = !chooser.files.length;
    pictures.replaceChildren(...[...chooser.files].map(pictureOf));
    draw();
  }

  chooser.addEventListener("change", startAnew);
  part.addEventListener("input", draw);
  part.addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
  startAnew();
}

const found = (id) => document.getElementById(id);
if (found("data")) followDataChoice(found("data"));
if (found("frame")) slideThroughFrames(found("frame"));
if (found("marking")) markParts(found("marking"), found("images"));

// Any answer but a refusal of the settings would otherwise pass in silence.
for (const name of ["htmx:responseError", "htmx:sendError"]) {
  found("inspection")?.addEventListener(name, ({ detail }) => {
    const cause = detail.xhr.status ? `answered ${detail.xhr.status} ${detail.xhr.statusText}` : "does not answer";
    const text = `The job was not submitted: the dashboard ${cause}. Reload the page and try again.`;
    found("refusal").replaceChildren(make("p", { className: "notice bad" }, text));
  });
}
