for (const latent of document.querySelectorAll(".latent[data-reach]")) {
  const slider = latent.querySelector("input");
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
  latent.querySelector(".save").href = latent.querySelector(".picture").src;
  show();
}

for (const chart of document.querySelectorAll(".chart")) {
  chart.querySelector(".save").href = chart.querySelector("img").src;
}
