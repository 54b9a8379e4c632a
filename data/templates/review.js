// A review holds only what the reader has touched, so it leaves every other edit of the split alone.
const named = new Set(); // of text fields
const decisions = new Map();
const bar = document.querySelector("footer");
let isSaved = true;

function noteChange() {
  const count = named.size + decisions.size;
  isSaved = bar.hidden = false;
  bar.querySelector("span").textContent = count === 1 ? "1 change" : `${count} changes`;
}

const allLeads = () =>
  [document, ...[...document.querySelectorAll(".leads template")].map((waiting) => waiting.content)].flatMap(
    (root) => [...root.querySelectorAll(".lead")],
  );
const savedOf = (lead) => JSON.parse(lead.dataset.saved);
const keyOf = ({ class_name, image, kind }) => JSON.stringify([class_name, image, kind]);

// Equal files have one id, so one decision can stand in several places.
function decide(leads, decision) {
  for (const saved of leads.map(savedOf)) decisions.set(keyOf(saved), { ...saved, decision });
  for (const lead of allLeads()) {
    const latest = decisions.get(keyOf(savedOf(lead)));
    for (const button of latest ? lead.querySelectorAll("[data-decision]") : []) {
      button.setAttribute("aria-pressed", button.dataset.decision === latest.decision);
    }
  }
  noteChange();
}

const nameOf = (finer) => finer.querySelector(".actions input").value.trim() || finer.dataset.name;

// A field that was emptied again gives its images the name that they would otherwise have.
function groupsFrom(field) {
  const [finer, part] = [field.closest(".finer"), field.closest("[data-rows]")];
  const rows = part ? JSON.parse(part.dataset.rows) : data().parts[finer.dataset.label].flatMap((each) => each.rows);
  const group = (members, name) => ({
    class_name: data().images[finer ? data().groups[finer.dataset.label][0][0] : rows[0]][2],
    name,
    images: members.map((row) => data().ids[row]),
  });
  if (field.value.trim()) return [group(rows, field.value.trim())];
  if (finer) return [group(rows, nameOf(finer))];
  return rows.map((row) => group([row], data().images[row][1]));
}

// Later groups win, so a named part stays apart from the finer class around it.
function review() {
  const rank = (field) => (!field.value.trim() ? 0 : field.closest(".actions") ? 1 : field.closest(".part") ? 2 : 3);
  const fields = [...named].sort((first, second) => rank(first) - rank(second));
  return { format: 1, saved: new Date().toISOString(), finer_classes: fields.flatMap(groupsFrom), suspects: [...decisions.values()] };
}

function save() {
  const file = new Blob([JSON.stringify(review())], { type: "application/json" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "review.json" }).click();
  isSaved = true;
  bar.querySelector("span").textContent = "Now repeat your finet split command, with --review and the file that you saved.";
}

document.addEventListener("click", (event) => {
  const button = event.target.closest("button");
  if (button?.id === "save") save();
  if (!button?.dataset.decision) return;
  const wasPressed = button.getAttribute("aria-pressed") === "true";
  decide([button.closest(".lead")], wasPressed ? "" : button.dataset.decision);
});

document.addEventListener("input", (event) => {
  const alike = event.target.closest(".alike")?.dataset.alike;
  named.add(event.target);
  if (!alike) return noteChange();
  const members = allLeads().filter((lead) => lead.dataset.alike === alike);
  decide(members, event.target.value.trim() ? "rejected" : "");
});

// A field offers the other names of its class, since giving two groups one name merges them.
document.addEventListener("focusin", (event) => {
  if (!event.target.matches("input")) return;
  const others = [...(event.target.closest(".class")?.querySelectorAll(".finer") ?? [])];
  const names = new Set(others.filter((finer) => !finer.contains(event.target)).map(nameOf));
  document.getElementById("names").replaceChildren(...[...names].map((name) => new Option(name)));
});

addEventListener("beforeunload", (event) => isSaved || event.preventDefault());
