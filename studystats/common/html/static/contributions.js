// Keeps the Shapley values of cxr-explain's page on the diagnosis that is shown, as its sliders move.
// It mirrors cxrjax/explain/interventions.py, and listens to the event "findingschange" of reader.js.
"use strict";
(() => {
  // In milliseconds: the delay after a slider's last move, and the longest computation between two frames.
  const DEBOUNCE_DELAY = 120;
  const TIME_SLICE = 15;
  const MIN_AXIS_LIMIT = 0.05;
  // `permutations` has each finding's rank in each sampled order. It is empty if the values are exact.
  const { typical, permutations } = JSON.parse(document.querySelector("[data-shapley]").textContent);

  // Yield each coalition as a membership array, with the weight of its value in each finding's Shapley value.
  function* enumerateCoalitions(count) {
    for (const ranks of permutations) {
      for (let size = 0; size <= count; size++) {
        const weights = ranks.map((rank) => ((rank === size - 1) - (rank === size)) / permutations.length);
        yield [ranks.map((rank) => rank < size), weights];
      }
    }
    if (permutations.length) return;
    const sizeWeights = [1 / count];
    for (let size = 1; size < count; size++) sizeWeights.push((sizeWeights.at(-1) * size) / (count - size));
    for (let mask = 0; mask < 2 ** count; mask++) {
      const members = typical.map((_, index) => (mask >> index) & 1);
      const size = members.reduce((sum, member) => sum + member);
      yield [members, members.map((member) => (member ? sizeWeights[size - 1] : -sizeWeights[size]))];
    }
  }

  // Resolve to the Shapley values of `predict` at `findings`, or to null once `signal` is aborted.
  async function computeShapleyValues(predict, findings, signal) {
    const values = findings.map(() => 0);
    let deadline = -Infinity;
    for (const [members, weights] of enumerateCoalitions(findings.length)) {
      if (performance.now() > deadline) {
        await new Promise((resolve) => setTimeout(resolve, deadline < 0 ? DEBOUNCE_DELAY : 0));
        if (signal.aborted) return null;
        deadline = performance.now() + TIME_SLICE;
      }
      const probability = predict(members.map((member, index) => (member ? findings : typical)[index]));
      weights.forEach((weight, index) => (values[index] += weight * probability));
    }
    return values;
  }

  function setField(container, name, text) {
    for (const element of container.querySelectorAll(`[data-field=${name}]`)) element.textContent = text;
  }

  function renderContributions(section, { findings, predict }, values) {
    const axisLimit = Math.max(MIN_AXIS_LIMIT, ...values.map(Math.abs));
    const order = [...values.keys()].sort((first, second) => values[second] - values[first]);
    for (const index of order) {
      const row = section.querySelector(`[data-index="${index}"]`);
      const [points, width] = [Number((100 * values[index]).toFixed(1)), (50 * Math.abs(values[index])) / axisLimit];
      setField(row, "finding", `${Math.round(100 * findings[index])}%`);
      setField(row, "points", `${points < 0 ? "" : "+"}${points.toFixed(1)}`);
      const bar = row.querySelector("rect");
      bar.setAttribute("x", `${values[index] > 0 ? 50 : 50 - width}%`);
      bar.setAttribute("width", `${width}%`);
      bar.setAttribute("class", values[index] > 0 ? "series-model" : "effect-neutral");
      row.parentElement.append(row);
    }
    setField(section, "baseline", `${(100 * predict(typical)).toFixed(1)}%`);
    setField(section, "total", `${(100 * predict(findings)).toFixed(1)}%`);
  }

  for (const section of document.querySelectorAll(".contributions")) {
    const initialMarkup = section.innerHTML;
    let controller;
    section.closest("article").addEventListener("findingschange", async ({ detail }) => {
      controller?.abort();
      controller = new AbortController();
      section.ariaBusy = !detail.isInitial;
      section.classList.toggle("corrected", !detail.isInitial);
      if (detail.isInitial) {
        section.innerHTML = initialMarkup;
        return;
      }
      setField(section, "diagnosis", detail.decision);
      setField(section, "source", "as you set them");
      const values = await computeShapleyValues(detail.predict, detail.findings, controller.signal);
      if (!values) return;
      renderContributions(section, detail, values);
      section.ariaBusy = false;
    });
  }
})();
