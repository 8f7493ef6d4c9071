// Names the model, and offers only what the server says that it can do.

const $ = (id) => document.getElementById(id);

function languageName(code) {
  try {
    return new Intl.DisplayNames("en", { type: "language" }).of(code);
  } catch {
    return code; // a model's settings may hold anything
  }
}

export const clones = () => $("no-cloning").hidden;

export function showModel(model) {
  const instructed = model.modes.includes("instructions");
  const languages = model.languages && new Intl.ListFormat("en").format(model.languages.map(languageName));
  const limits = [languages && `${languages} only`, !model.clones && "no cloning", !instructed && "no instructions"];
  $("model-name").textContent = model.id;
  $("model-limits").textContent = limits.filter(Boolean).join(" · ");
  $("model-notice").textContent = model.notice;
  $("model").hidden = false;
  $("text-label").textContent = languages ? `Text, in ${languages}` : "Text";
  $("manner").hidden = !instructed;
  if (model.clones === clones()) return;
  $("no-cloning").hidden = $("store-anyway").hidden = model.clones;
  $("adding").open = model.clones;
}
