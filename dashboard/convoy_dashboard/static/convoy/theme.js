// Not deferred, so that a page never flashes in the other theme.
const systemTheme = matchMedia("(prefers-color-scheme: dark)");

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.theme ?? (systemTheme.matches ? "dark" : "light");
  document.dispatchEvent(new Event("theme"));
}

applyTheme();
systemTheme.addEventListener("change", applyTheme);
document.addEventListener("click", (event) => {
  if (event.target.id !== "theme") return;
  localStorage.theme = document.documentElement.dataset.theme === "dark" ? "light" : "dark";
  applyTheme();
});
