// The map of the items, as maps.py packs it. Points are written straight into the canvas's pixels, which keeps
// 100,000 of them smooth.
{
  const find = (selector) => document.querySelector(`#map ${selector}`);
  const canvas = find(".points");
  const menu = find("select");
  const tip = find(".tip");
  const region = find(".region");

  const LARGEST_PLACE = 65535; // maps.py has this too

  const SIDE = canvas.width; // this and the next three are in the canvas's pixels
  const MARGIN = 12;
  const PICTURE_REACH = 8; // within which the pointer prefers an item that has a thumbnail
  const POINTER_REACH = 30; // within which it finds any item
  const THUMBNAIL_REM = 6; // a thumbnail's side, as in report.css
  const RAMP = [[68, 1, 84], [59, 82, 139], [33, 145, 140], [94, 201, 98], [253, 231, 37]]; // viridis

  // Unpacking.

  const map = JSON.parse(find("script").textContent);
  const bytes = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));
  const onCanvas = (place) => MARGIN + place / LARGEST_PLACE * (SIDE - 2 * MARGIN);
  const places = Uint16Array.from(new Uint16Array(bytes(map.places).buffer), onCanvas);
  const xOf = (item) => places[2 * item];
  const yOf = (item) => places[2 * item + 1];
  const inflated = new Blob([bytes(map.names)]).stream().pipeThrough(new DecompressionStream("deflate"));
  const namesPromise = new Response(inflated).json();
  // Items are drawn in a scattered order, so that no group lies on top. The thumbnails are in the same order.
  const order = Uint32Array.from({ length: map.count }, (_, step) => step * map.stride % map.count);

  const radiusFor = (count) => {
    if (count > 30000) return 0;
    if (count > 5000) return 1;
    return count > 500 ? 3 : 5;
  };
  const radius = radiusFor(map.count);

  // Colouring. A colouring with `levels` is of categories, and one with a `range` is of numbers.

  for (const each of map.colourings) each.values = new globalThis[each.type](bytes(each.values).buffer);
  let colouring; // the one that is chosen in the menu
  let colours; // each item's colour in it

  const rgb = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));
  const PALETTE = map.colours.map(rgb);
  const GREY = rgb(map.grey);
  const colourOf = (value) => {
    if (colouring.levels) return value < colouring.coloured ? PALETTE[value] : GREY;
    if (Number.isNaN(value)) return GREY;
    const [low, high] = colouring.range;
    const place = Math.min(Math.max((value - low) / (high - low || 1), 0), 0.999) * (RAMP.length - 1);
    const below = Math.floor(place);
    return RAMP[below].map((part, i) => Math.round(part + (RAMP[below + 1][i] - part) * (place - below)));
  };
  // Return a value of a colouring as text, with so many digits if it is a number. A missing value gives "".
  const asText = ({ levels }, value, digits) => {
    if (levels) return levels[value];
    return Number.isNaN(value) ? "" : `${Number(value.toPrecision(digits))}`;
  };
  const inWords = (value) => asText(colouring, value, 3) || "no value";
  // Return the legend's entries, each as its text and its colour.
  const legend = () => {
    const entry = (value, remark = "") => [inWords(value) + remark, colourOf(value)];
    const [low, high] = colouring.range ?? [];
    const entries = colouring.levels
      ? Array.from({ length: colouring.coloured }, (_, value) => entry(value))
      : [entry(low, " or less"), entry((low + high) / 2), entry(high, " or more")];
    if (colouring.others) entries.push([colouring.others, GREY]);
    return entries;
  };

  const draw = () => {
    colouring = map.colourings[menu.value];
    colours = Array.from(colouring.values, colourOf);
    const image = new ImageData(SIDE, SIDE);
    image.data.fill(255);
    for (const item of order) {
      for (let dy = -radius; dy <= radius + 1; dy++) {
        for (let dx = -radius; dx <= radius + 1; dx++) {
          if ((dx - 0.5) ** 2 + (dy - 0.5) ** 2 > (radius + 1) ** 2) continue; // outside the dot
          image.data.set(colours[item], 4 * ((yOf(item) + dy) * SIDE + xOf(item) + dx));
        }
      }
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
    find(".legend").replaceChildren(...legend().map(([text, colour]) => {
      const entry = document.createElement("span");
      entry.textContent = text;
      entry.style.setProperty("--colour", `rgb(${colour})`);
      return entry;
    }));
  };

  // Pointing at an item.

  const placeOf = (event) => [event.offsetX, event.offsetY].map((offset) => offset * SIDE / canvas.clientWidth);
  const percent = (pixels) => `${100 * pixels / SIDE}%`;

  // Among the first `count` steps of the order, return the step of the nearest item within reach, or else -1.
  const nearest = ([x, y], count, reach) => {
    let best = -1;
    let least = reach ** 2;
    for (let step = 0; step < count; step++) {
      const squared = (xOf(order[step]) - x) ** 2 + (yOf(order[step]) - y) ** 2;
      if (squared < least) {
        best = step;
        least = squared;
      }
    }
    return best;
  };
  const showTip = async ([x, y]) => {
    let step = nearest([x, y], map.pictured, PICTURE_REACH);
    if (step < 0) step = nearest([x, y], map.count, POINTER_REACH);
    tip.hidden = step < 0;
    if (tip.hidden) return;
    const towardsMiddle = (pixels) => (pixels > SIDE / 2 ? "-105%" : "5%");
    Object.assign(tip.style, { left: percent(x), top: percent(y), translate: `${towardsMiddle(x)} ${towardsMiddle(y)}` });
    const thumbnail = tip.querySelector(".thumbnail");
    const column = step % map.across;
    const row = Math.floor(step / map.across);
    thumbnail.hidden = step >= map.pictured;
    thumbnail.style.backgroundPosition = `${-THUMBNAIL_REM * column}rem ${-THUMBNAIL_REM * row}rem`;
    const item = order[step];
    tip.querySelector("span").textContent = `${(await namesPromise)[item]}: ${inWords(colouring.values[item])}`;
  };

  // Selecting a region.

  let dragStart; // where the pointer went down, for as long as it is down

  // A leading apostrophe stops a spreadsheet from running a name, and --exclude takes it off again.
  const inert = (text) => (/^\s*[=+@-]/.test(text) && isNaN(text) ? `'${text}` : text);
  const draggedBox = ([x, y]) => ({
    left: Math.min(dragStart[0], x),
    right: Math.max(dragStart[0], x),
    top: Math.min(dragStart[1], y),
    bottom: Math.max(dragStart[1], y),
  });
  const select = async ({ left, right, top, bottom }) => {
    const isInside = (item) => left <= xOf(item) && xOf(item) <= right && top <= yOf(item) && yOf(item) <= bottom;
    const names = (await namesPromise).filter((_, item) => isInside(item));
    find(".selected").textContent = names.length ? `${names.length.toLocaleString("en")} selected.` : "Nothing is selected.";
    const link = find(".names");
    link.hidden = names.length === 0;
    link.href = URL.createObjectURL(new Blob(names.map((name) => `${inert(name)}\n`)));
  };

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    region.hidden = true;
    dragStart = placeOf(event);
    showTip(dragStart);
  });
  canvas.addEventListener("pointermove", (event) => {
    if (!dragStart) {
      showTip(placeOf(event));
      return;
    }
    const { left, right, top, bottom } = draggedBox(placeOf(event));
    region.hidden = false;
    tip.hidden = true;
    Object.assign(region.style, { left: percent(left), top: percent(top), width: percent(right - left), height: percent(bottom - top) });
  });
  canvas.addEventListener("pointerup", (event) => {
    if (dragStart) select(draggedBox(placeOf(event)));
    dragStart = undefined;
  });
  canvas.addEventListener("pointercancel", () => { // a finger that moves up or down scrolls the page instead
    dragStart = undefined;
    region.hidden = true;
    tip.hidden = true;
  });
  canvas.addEventListener("mouseleave", () => { tip.hidden = true; });

  // Saving.

  saveOnClick(find(".save"), "map.svg", () => {
    const LEGEND_WIDTH = 280;
    const dot = (x, y, r, colour) => `<circle cx="${x}" cy="${y}" r="${r}" fill="rgb(${colour})"/>`;
    const dots = Array.from(order, (item) => dot(xOf(item), yOf(item), radius + 1, colours[item]));
    const keys = legend().map(([text, colour], row) => dot(SIDE + 10, 54 + 26 * row, 7, colour) + svgText(SIDE + 24, 60 + 26 * row, text));
    return svgFile(SIDE + LEGEND_WIDTH, SIDE, [...dots, svgText(SIDE + 2, 28, colouring.name), ...keys]);
  });
  saveOnClick(find(".numbers"), "map.csv", async () => {
    const cell = (text) => `"${inert(text).replaceAll('"', '""')}"`;
    const cells = (item) => map.colourings.map((each) => cell(asText(each, each.values[item], 7)));
    const line = (name, item) => `${cell(name)},${xOf(item)},${SIDE - yOf(item)},${cells(item)}\r\n`;
    const names = map.colourings.map(({ name }) => cell(name));
    const header = `\ufeffitem,x,y,${names}\r\n`; // the mark tells a spreadsheet that this is UTF-8
    return new Blob([header, ...(await namesPromise).map(line)]);
  });

  // Starting.

  if (map.sheet) {
    find(".thumbnail").style.backgroundImage = `url("${map.sheet}")`;
    find(".thumbnail").style.backgroundSize = `${THUMBNAIL_REM * map.across}rem auto`;
  }
  menu.append(...map.colourings.map(({ name }, i) => new Option(name, i)));
  menu.addEventListener("change", draw);
  addEventListener("pageshow", draw); // after Back, a browser may have put the old choice into the menu
  draw();
}
