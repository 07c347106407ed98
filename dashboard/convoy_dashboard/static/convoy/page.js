const all = (selector, within = document) => [...within.querySelectorAll(selector)];

function enableChoiceButtons() {
  const nothingChosen = !document.querySelector("[form=chosen]:checked");
  for (const button of all("[data-needs-choice]")) button.disabled = nothingChosen;
}
addEventListener("pageshow", enableChoiceButtons);

document.addEventListener("click", ({ target }) => {
  if (target.dataset.opens) document.getElementById(target.dataset.opens).showModal();
});

document.addEventListener("input", ({ target }) => {
  const field = target.closest("[data-default]");
  if (!field) return;
  const [typed, usual] = [target.value.trim(), field.dataset.default];
  field.classList.toggle("departs", typed !== usual && !(typed && usual && Number(typed) === Number(usual)));
});

document.addEventListener("change", ({ target }) => {
  enableChoiceButtons();
  if (target.matches("[data-submit-on-change] select")) target.form.requestSubmit();
  if (target.dataset.mostMegabytes) {
    const tooLarge = target.files[0]?.size > target.dataset.mostMegabytes * 1e6;
    target.setCustomValidity(tooLarge ? `The image is over ${target.dataset.mostMegabytes} MB.` : "");
  }
});

document.addEventListener("submit", ({ target, submitter }) => {
  if (target.method === "post" && submitter?.formMethod !== "dialog") submitter?.setAttribute("aria-busy", "true");
});
addEventListener("pageshow", () => all("[aria-busy]").forEach((button) => button.removeAttribute("aria-busy")));

document.querySelector("[aria-invalid=true]")?.focus();

// A live region is replaced every few seconds. That must not undo what the reader is doing in it.
let scrolled = [];
let isPressing = false;
addEventListener("pointerdown", () => (isPressing = true));
for (const name of ["pointerup", "pointercancel", "blur"]) addEventListener(name, () => (isPressing = false));

document.addEventListener("htmx:beforeSwap", ({ detail }) => {
  if (detail.target.id !== "live") return;
  const next = new DOMParser().parseFromString(detail.serverResponse, "text/html").getElementById("live");
  const hasChangedPhase = next?.dataset.phase !== detail.target.dataset.phase;
  if (detail.xhr.status === 404 || (detail.shouldSwap && hasChangedPhase)) location.reload();
  if (hasChangedPhase || isPressing || !getSelection().isCollapsed) detail.shouldSwap = false;
  scrolled = all(".scroll[id]").map((box) => [box.id, box.scrollLeft]);
});
document.addEventListener("htmx:afterSwap", () => {
  for (const [id, left] of scrolled) document.getElementById(id)?.scrollTo({ left });
});
document.addEventListener("htmx:afterRequest", ({ detail }) => {
  if (detail.elt.id === "live") document.getElementById("offline").hidden = detail.xhr.status > 0;
});
