"use strict";
const TILES_AT_ONCE = 300;
const viewer = document.querySelector("dialog");
let parsed, sequence, position;

// The data can be tens of megabytes, so it is parsed only when a reader first needs it.
const data = () => (parsed ??= JSON.parse(document.getElementById("data").textContent));
const isWrong = (row) => data().wrong.includes(row);

function picture(row) {
  return data().pictures[row] ?? document.querySelector(`.tile[data-row="${row}"] img`).src;
}

function tile(row) {
  const button = Object.assign(document.createElement("button"), { className: "tile" });
  const [path] = data().images[row];
  button.dataset.row = row;
  button.classList.toggle("wrong", isWrong(row));
  button.append(Object.assign(new Image(), { src: picture(row), alt: path, title: path }));
  return button;
}

// Each press shows more of a finer class, and a press after the last folds it up again.
function showMore(button) {
  const finer = button.closest(".finer");
  const [rows] = data().groups[finer.dataset.label];
  const all = finer.querySelector(".all");
  const shown = all.children.length;
  if (shown === rows.length) all.replaceChildren();
  else all.append(...rows.slice(shown, shown + TILES_AT_ONCE).map(tile));
  const count = all.children.length;
  button.dataset.folded ??= button.textContent;
  const next = count === rows.length ? "Show fewer" : `Show more (${count} of ${rows.length})`;
  button.textContent = count ? next : button.dataset.folded;
  button.setAttribute("aria-expanded", count > 0);
  finer.querySelector(".strips").style.display = count ? "none" : "";
}

// The small picture appears at once. The original replaces it, if it is still beside the page.
function view(place) {
  position = (place + sequence.length) % sequence.length;
  const row = sequence[position];
  const [path, finer] = data().images[row];
  const image = viewer.querySelector("img");
  Object.assign(image, { src: picture(row), alt: path });
  viewer.querySelector(".path").textContent = path;
  const verdict = isWrong(row) ? ", predicted wrongly" : "";
  viewer.querySelector(".soft").textContent = `${finer}${verdict} (${position + 1} of ${sequence.length})`;
  if (data().originals) {
    const original = new Image();
    original.onload = () => sequence[position] === row && (image.src = original.src);
    original.src = data().originals + path.split("/").map(encodeURIComponent).join("/");
  }
  if (!viewer.open) viewer.showModal();
}

function enlarge(rows, row) {
  sequence = rows;
  view(rows.indexOf(row));
}

function groupsOf(map) {
  const labels = [...map.closest(".class").querySelectorAll(".finer")].map((finer) => finer.dataset.label);
  return labels.map((label) => data().groups[label]);
}

function nearestDot(map, event) {
  const box = map.getBoundingClientRect();
  const x = (200 * (event.clientX - box.left)) / box.width;
  const y = (200 * (event.clientY - box.top)) / box.height;
  let best = { distance: Infinity };
  for (const [rows, dots] of groupsOf(map)) {
    dots.forEach((dot, place) => {
      const distance = Math.hypot(dot[0] - x, dot[1] - y);
      if (distance < best.distance) best = { distance, row: rows[place], dot };
    });
  }
  return best;
}

document.addEventListener("pointermove", (event) => {
  const map = event.target.closest?.(".map");
  if (!map) return;
  const { row, dot } = nearestDot(map, event);
  const caption = Object.assign(document.createElement("figcaption"), { textContent: data().images[row][0] });
  map.nextElementSibling.replaceChildren(Object.assign(new Image(), { src: picture(row), alt: "" }), caption);
  map.querySelector("circle").setAttribute("transform", `translate(${dot[0] + 20} ${dot[1] + 20})`);
});

document.addEventListener("click", (event) => {
  const link = event.target.closest('a[href^="#"]');
  if (link && location.protocol === "about:") {
    event.preventDefault(); // in a notebook's frame, the link would load the notebook itself
    document.querySelector(link.getAttribute("href"))?.scrollIntoView();
  }
  const button = event.target.closest("button");
  if (event.target === viewer || button?.matches(".close")) viewer.close();
  else if (button?.dataset.step) view(position + Number(button.dataset.step));
  else if (button?.matches(".link")) showMore(button);
  else if (button?.matches(".map")) {
    const rows = groupsOf(button).flatMap(([members]) => members);
    const byKeyboard = event.detail === 0;
    enlarge(rows, byKeyboard ? rows[0] : nearestDot(button, event).row);
  } else if (button?.matches(".tile")) {
    const finer = button.closest(".finer");
    const beside = [...button.closest(".leads, .tiles:not(.leads *)").querySelectorAll(".tile")];
    const rows = finer ? data().groups[finer.dataset.label][0] : beside.map((other) => Number(other.dataset.row));
    enlarge(rows, Number(button.dataset.row));
  }
});

viewer.addEventListener("keydown", (event) => {
  const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (step) view(position + step);
});
