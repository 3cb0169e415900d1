const svgText = (x, y, text, anchor = "start") => {
  const safe = text.replace(/[&<>]/g, (letter) => `&#${letter.charCodeAt(0)};`).replace(/[\0-\x1f]/g, " ");
  return `<text x="${x}" y="${y}" text-anchor="${anchor}">${safe}</text>`;
};
const svgFile = (width, height, parts) => new Blob([
  `<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" width="${width}" height="${height}" `,
  `viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="18"><rect width="100%" height="100%" fill="white"/>`,
  ...parts,
  "</svg>",
], { type: "image/svg+xml" });

const saveOnClick = (link, download, make) => link.addEventListener("click", async (event) => {
  event.preventDefault();
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(await make()), download }).click();
});

// A whole traversal from its sprite, for saving and printing. It has at most nine steps.
const traversalFile = async (latent) => {
  const [sprite, names] = [latent.querySelector(".sprite"), [...latent.querySelectorAll("figcaption")].map((each) => each.textContent)];
  await new Promise((loaded) => (sprite.complete ? loaded() : sprite.addEventListener("load", loaded)));
  const steps = Number(latent.querySelector("input").max) + 1, shown = Math.min(steps, 9), side = sprite.naturalWidth / steps;
  const canvas = Object.assign(document.createElement("canvas"), { width: shown * side, height: sprite.naturalHeight });
  for (let i = 0; i < shown; i++) {
    canvas.getContext("2d").drawImage(sprite, i * (steps - 1) / (shown - 1) * side, 0, side, canvas.height, i * side, 0, side, canvas.height);
  }
  const [LEFT, TOP, WIDTH] = [190, 40, 630], height = WIDTH * canvas.height / canvas.width;
  return svgFile(LEFT + WIDTH + 10, TOP + height + 60, [
    svgText(10, 26, latent.querySelector("h3").textContent),
    `<image x="${LEFT}" y="${TOP}" width="${WIDTH}" height="${height}" style="image-rendering: pixelated" xlink:href="${canvas.toDataURL()}"/>`,
    ...names.map((name, row) => svgText(LEFT - 8, TOP + (row + 0.5) * height / names.length + 6, name.slice(0, 20), "end")),
    ...[-1, 0, 1].map((end) => svgText(LEFT + WIDTH / 2 * (1 + end * (1 - 1 / shown)), TOP + height + 22, `${end * latent.dataset.reach}`, "middle")),
    svgText(LEFT + WIDTH / 2, TOP + height + 48, latent.dataset.axis, "middle"),
  ]);
};

for (const latent of document.querySelectorAll(".latent[data-reach]")) {
  const [slider, picture, save] = ["input", ".picture", ".save"].map((selector) => latent.querySelector(selector));
  const bars = [...latent.querySelectorAll(".bar")].map((bar) => [bar, JSON.parse(bar.dataset.changes)]);
  const longest = Math.max(1, ...bars.flatMap(([, changes]) => changes.map(Math.abs)));

  const show = () => {
    latent.style.setProperty("--step", slider.value);
    latent.querySelector("output").value = ((2 * slider.value / slider.max - 1) * latent.dataset.reach).toFixed(2);
    for (const [bar, changes] of bars) {
      bar.style.setProperty("--change", changes[slider.value] / longest);
      bar.dataset.shown = changes[slider.value].toFixed(2);
    }
  };

  slider.addEventListener("input", show);
  latent.querySelector("button").addEventListener("click", () => {
    slider.value = slider.defaultValue;
    show();
  });
  if (picture.src) {
    save.href = picture.src;
  } else {
    for (const tile of latent.querySelectorAll(".tile")) tile.style.backgroundImage = `url("${latent.querySelector(".sprite").src}")`;
    traversalFile(latent).then((file) => { save.href = picture.src = URL.createObjectURL(file); });
  }
  addEventListener("pageshow", show);
  show();
}

for (const chart of document.querySelectorAll(".chart")) {
  const [picture, save] = [chart.querySelector("img"), chart.querySelector(".save")];
  save.href = picture.src;
  saveOnClick(chart.querySelector(".png"), save.download.replace(/svg$/, "png"), () => {
    const [width, height] = [picture.naturalWidth, picture.naturalHeight].map((side) => Math.round(side * 300 / 96));
    const canvas = Object.assign(document.createElement("canvas"), { width, height });
    canvas.getContext("2d").drawImage(picture, 0, 0, width, height);
    return new Promise((made) => canvas.toBlob(made));
  });
}

document.querySelector("#methods button").addEventListener("click", async () => {
  const [text, said] = ["#methods .prose", "#methods [role=status]"].map((selector) => document.querySelector(selector));
  getSelection().selectAllChildren(text);
  said.textContent = "It is selected, so that you can copy it.";
  await navigator.clipboard?.writeText(text.textContent).then(() => { said.textContent = "Copied."; }, () => {});
});
