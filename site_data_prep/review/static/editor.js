// Drawing, moving, resizing and turning a box. A place is {box, angle, oval}, in pixels of the upright original.
"use strict";
const byId = (id) => document.getElementById(id);
const form = document.querySelector("#editor form");
const boxFields = ["x", "y", "w", "h"].map((name) => form.elements[name]);
const SMALLEST = 8;
let editing = null;

const radians = (degrees) => (degrees * Math.PI) / 180;
const centreOf = ([x, y, w, h]) => [x + w / 2, y + h / 2];
const minus = ([x, y], [dx, dy]) => [x - dx, y - dy];

function turned([x, y], degrees) {
  const [cos, sin] = [Math.cos(radians(degrees)), Math.sin(radians(degrees))];
  return [x * cos - y * sin, x * sin + y * cos];
}

function placeBox(frame, place, [width, height]) {
  const element = frame.querySelector(".box");
  element.hidden = !place?.box;
  if (element.hidden) return;
  const [x, y, w, h] = place.box;
  const shares = { left: x / width, top: y / height, width: w / width, height: h / height };
  for (const [side, share] of Object.entries(shares)) element.style[side] = 100 * share + "%";
  element.style.rotate = place.angle + "deg";
}

// What `prepare` will cut out, drawn from the small preview.
function paintCrop(canvas, preview, item, place, aperture) {
  const pen = canvas.getContext("2d");
  pen.fillRect(0, 0, canvas.width, canvas.height);
  if (!place?.box || !preview.naturalWidth) return;
  const [, , w, h] = place.box;
  const [x, y] = centreOf(place.box);
  const keep = (outline) => (pen.beginPath(), outline(), pen.clip());
  const ellipse = (box) => () => pen.ellipse(...centreOf(box), box[2] / 2, box[3] / 2, 0, 0, 2 * Math.PI);
  const scale = canvas.width / Math.max(w, h);
  pen.save();
  pen.setTransform(scale, 0, 0, scale, canvas.width / 2, canvas.height / 2);
  keep(place.oval ? ellipse([-w / 2, -h / 2, w, h]) : () => pen.rect(-w / 2, -h / 2, w, h));
  pen.rotate(-radians(place.angle));
  pen.translate(-x, -y);
  if (aperture.length && !place.oval) keep(ellipse(aperture));
  pen.drawImage(preview, 0, 0, ...item.size);
  pen.restore();
}

function typedPlace() {
  const box = boxFields.map((field) => field.valueAsNumber);
  const angle = form.elements.angle.valueAsNumber || 0;
  return { box: box.some(Number.isNaN) || Math.min(box[2], box[3]) <= 0 ? null : box, angle, oval: form.elements.oval.checked };
}

// The same test as in photograph.py: on each axis, at least half of the box lies on the photograph.
function liesOn({ box, angle }, size) {
  const corners = [turned([box[2], box[3]], angle), turned([box[2], -box[3]], angle)];
  return centreOf(box).every((centre, axis) => {
    const span = Math.max(...corners.map((corner) => Math.abs(corner[axis])));
    return Math.min(centre + span / 2, size[axis]) - Math.max(centre - span / 2, 0) >= span / 2 + 1;
  });
}

function showTypedPlace() {
  const place = typedPlace();
  const [x, y] = place.box ?? [0, 0];
  const [width, height] = editing.item.size;
  // A turned box may reach past the frame.
  const reach = 2 * Math.max(width, height);
  const most = place.angle ? Array(4).fill(reach) : [width, height, width - x, height - y];
  boxFields.forEach((field, index) => (field.max = most[index]));
  boxFields[0].min = boxFields[1].min = place.angle ? -reach : 0;
  const fault = place.box && !liesOn(place, editing.item.size) ? "Too much of this box lies outside the photograph." : "";
  boxFields[0].setCustomValidity(fault);
  byId("fault").textContent = fault;
  placeBox(byId("canvas"), place, editing.item.size);
  paintCrop(byId("result"), byId("canvas").querySelector("img"), editing.item, place, editing.aperture);
}

function setPlace({ box, angle }) {
  angle = Math.round(2 * (((angle % 360) + 540) % 360) - 360) / 2;
  if (box && !angle) {
    const inside = (value, axis) => Math.min(Math.max(Math.round(value), 0), editing.item.size[axis]);
    const [x, y] = [inside(box[0], 0), inside(box[1], 1)];
    box = [x, y, inside(box[0] + box[2], 0) - x, inside(box[1] + box[3], 1) - y];
  }
  boxFields.forEach((field, index) => (field.value = box ? Math.round(box[index]) : ""));
  form.elements.angle.value = angle;
  showTypedPlace();
}

// `item` is {title, preview, size, place, aperture, automatic}: the preview's address, the original's width and height,
// the present place, the box of the round edge or [], and whether nobody drew that place. `done` gets the new place.
function openEditor(item, done) {
  const { place, aperture, automatic } = item;
  editing = { item, done, aperture, automatic };
  byId("editor-title").textContent = item.title;
  byId("canvas").querySelector("img").src = item.preview;
  byId("canvas").style.width = `min(100%, var(--stage-height) * ${item.size[0] / item.size[1]})`;
  byId("canvas").style.aspectRatio = item.size.join("/");
  form.elements.oval.checked = Boolean(place.oval);
  setPlace(place);
  byId("editor").showModal();
  byId("editor").scrollTop = 0;
}

function pointAt(event) {
  const frame = byId("canvas").getBoundingClientRect();
  const shares = [(event.clientX - frame.left) / frame.width, (event.clientY - frame.top) / frame.height];
  return shares.map((share, axis) => share * editing.item.size[axis]);
}

// The box at this angle that has the two points as opposite corners.
function spanning(one, other, angle) {
  const [w, h] = turned(minus(other, one), -angle).map((side) => Math.max(Math.abs(side), SMALLEST));
  return { box: [(one[0] + other[0] - w) / 2, (one[1] + other[1] - h) / 2, w, h], angle };
}

// What a drag from `start` does: a function from the pointer's place to the box's.
function dragFrom(start, grip) {
  const { box, angle } = typedPlace();
  if (grip === "move") {
    // An upright box stays inside the photograph. A turned one may pass its edge, but not with its middle.
    const kept = (value, axis) => {
      const beyond = angle ? box[axis + 2] / 2 - SMALLEST / 2 : 0;
      return Math.min(Math.max(value, -beyond), editing.item.size[axis] - box[axis + 2] + beyond);
    };
    return (point) => ({ box: [...minus(box, minus(start, point)).map(kept), box[2], box[3]], angle });
  }
  if (grip === "turn") {
    const bearing = (point) => (Math.atan2(...minus(point, centreOf(box)).reverse()) * 180) / Math.PI;
    return (point) => ({ box, angle: angle + bearing(point) - bearing(start) });
  }
  const corner = grip?.split(" ").map((sign, axis) => (sign * box[axis + 2]) / 2);
  const fixed = corner ? minus(centreOf(box), turned(corner, angle)) : start;
  return (point) => spanning(fixed, point, angle);
}

byId("canvas").onpointerdown = (down) => {
  // The automatic box may fill the frame, so a drag inside it draws a new one.
  const inside = down.target.matches(".box") && !editing.automatic;
  const drag = dragFrom(pointAt(down), inside ? "move" : down.target.dataset.grip);
  byId("canvas").setPointerCapture(down.pointerId);
  byId("canvas").onpointermove = (move) => {
    if (Math.hypot(move.clientX - down.clientX, move.clientY - down.clientY) < 3) return;
    editing.automatic = false;
    setPlace(drag(pointAt(move)));
  };
};

// The first half of a double click may open or close the editor. The second half then lands on something else.
let wasOpen = false;
function ignoreStrayClick(event) {
  if (event.type === "mousedown" && event.detail <= 1) wasOpen = byId("editor").open;
  if (event.detail <= 1 || wasOpen === byId("editor").open) return;
  event.preventDefault();
  event.stopPropagation();
  byId("canvas").onpointermove = null;
}
for (const type of ["mousedown", "click"]) document.addEventListener(type, ignoreStrayClick, true);

byId("canvas").onlostpointercapture = () => (byId("canvas").onpointermove = null);
byId("canvas").querySelector("img").onload = form.oninput = showTypedPlace;
byId("quarter").onclick = () => {
  const { box, angle } = typedPlace();
  const [x, y, w, h] = box ?? [];
  setPlace({ box: box && [x + (w - h) / 2, y + (h - w) / 2, h, w], angle: angle - 90 });
};
form.onsubmit = () => editing.done(typedPlace());
byId("cancel").onclick = () => byId("editor").close();
