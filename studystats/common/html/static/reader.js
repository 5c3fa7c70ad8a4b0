// The radiograph viewer, the finding sliders and the diagnosis head, for the markup of reader.html.
"use strict";
(() => {
  const MAP_COLOUR = [255, 176, 0];
  const MAP_OPACITY = 0.6;
  // In CSS pixels: how far a finger may move in a tap, and how far off its row in a drag.
  const TAP_DISTANCE = 6;
  const DRAG_DISTANCE = 48;
  const PAN_KEYS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
  const ZOOM_KEYS = { "+": 1.25, "=": 1.25, "-": 0.8 };

  function clampValue(value, min, max) {
    return Math.min(Math.max(value, min), max);
  }

  function setInputValue(input, value) {
    input.value = value;
    input.dispatchEvent(new Event("input", { bubbles: true }));
  }

  // Move the range input in `track` by pointer. A native one jumps to a finger that only means to scroll,
  // so page.css turns its pointer events off. A touch moves this one only by a tap or a horizontal drag.
  function initSlider(track) {
    const input = track.querySelector("input");
    let gesture = null;

    function followPointer(event) {
      const [distanceX, distanceY] = [event.clientX - gesture.x, event.clientY - gesture.y].map(Math.abs);
      const isMouse = event.pointerType === "mouse";
      gesture.isDrag ||= isMouse ? distanceX > 0 : distanceX > Math.max(TAP_DISTANCE, 2 * distanceY);
      gesture.isTap &&= !gesture.isDrag && distanceY <= TAP_DISTANCE;
      const isOffRow = !isMouse && distanceY > Math.max(distanceX, DRAG_DISTANCE);
      if (gesture.isDrag) setInputValue(input, isOffRow ? gesture.initialValue : gesture.getValue(event.clientX));
    }

    track.addEventListener("pointerdown", (event) => {
      if (!event.isPrimary || event.button) return;
      const [min, max, initialValue] = [input.min, input.max, input.value].map(Number);
      const handleSize = parseFloat(getComputedStyle(track).getPropertyValue("--handle-size"));
      const box = input.getBoundingClientRect();
      const pixelsPerUnit = (box.width - handleSize) / (max - min);
      const handleX = box.left + handleSize / 2 + (initialValue - min) * pixelsPerUnit;
      // Grabbing the handle off its centre does not move it.
      const originX = Math.abs(event.clientX - handleX) <= handleSize / 2 ? event.clientX : handleX;
      gesture = {
        x: event.clientX, y: event.clientY, initialValue, isTap: true, isDrag: false,
        getValue: (x) => initialValue + (x - originX) / pixelsPerUnit,
      };
      track.setPointerCapture(event.pointerId);
    });
    for (const type of ["pointermove", "pointerup"]) {
      track.addEventListener(type, (event) => event.isPrimary && track.hasPointerCapture(event.pointerId) && followPointer(event));
    }
    track.addEventListener("pointercancel", () => gesture?.isDrag && setInputValue(input, gesture.initialValue));
    // Browsers send no click for a touch that stops a scroll.
    track.addEventListener("click", () => {
      if (gesture?.isTap) setInputValue(input, gesture.getValue(gesture.x));
      gesture = null;
      input.focus({ preventScroll: true });
    });
  }

  // Resolve once `image` has loaded, requesting it again if it had failed. Reject with `message` otherwise.
  function loadImage(image, message) {
    return new Promise((resolve, reject) => {
      if (image.complete && image.naturalWidth) return resolve();
      Object.assign(image, { onload: resolve, onerror: () => reject(new Error(message)) });
      if (image.complete) image.setAttribute("src", image.getAttribute("src"));
    });
  }

  // Run the async function `load`, and show its state in `container`. Return a function that runs it again.
  // The message of its error is a key of the failure notice's dataset, which has the text.
  function watchPicture(container, load) {
    const failureNotice = container.querySelector(".picture-failure");
    let runCount = 0;

    function setState(state, message = "") {
      container.dataset.picture = state;
      failureNotice.hidden = !message;
      failureNotice.firstElementChild.textContent = failureNotice.dataset[message] ?? message;
      container.dispatchEvent(new Event("picturechange", { bubbles: true }));
    }

    async function reloadPicture() {
      const runIndex = ++runCount;
      setState("loading");
      const error = await load().then(() => null, (reason) => reason);
      if (runIndex === runCount) setState(error ? "failed" : "loaded", error?.message);
    }

    failureNotice.querySelector("button").addEventListener("click", reloadPicture);
    addEventListener("online", () => container.dataset.picture === "failed" && reloadPicture());
    reloadPicture();
    return reloadPicture;
  }

  function computeSoftmax(logits) {
    const maxLogit = Math.max(...logits);
    const weights = logits.map((logit) => Math.exp(logit - maxLogit));
    const total = weights.reduce((sum, weight) => sum + weight);
    return weights.map((weight) => weight / total);
  }

  // Return the class probabilities of the ReLU network `layers` for the probabilities `findings`.
  function applyHead(layers, findings) {
    const logits = layers.reduce((inputs, [kernel, biases], layerIndex) => {
      // Plain loops, since one set of Shapley values takes thousands of calls.
      const outputs = biases.slice();
      for (let row = 0; row < inputs.length; row++) {
        const x = inputs[row];
        const weights = kernel[row];
        for (let column = 0; x && column < outputs.length; column++) outputs[column] += x * weights[column];
      }
      return layerIndex < layers.length - 1 ? outputs.map((x) => Math.max(x, 0)) : outputs;
    }, findings);
    return computeSoftmax(logits);
  }

  // Return the class probabilities for `findings`, averaged over `heads`.
  function predictDiagnoses(heads, findings) {
    const outputs = heads.map((head) => applyHead(head, findings));
    return outputs[0].map((_, index) => outputs.reduce((sum, output) => sum + output[index], 0) / outputs.length);
  }

  // Return the bars' probabilities, given that one of `names` is true, and the decision under `weights`.
  function decideDiagnosis({ heads, weights }, names, findings, texts) {
    const outputs = predictDiagnoses(heads, findings);
    const findLargest = (values) => names[values.indexOf(Math.max(...values))];
    const total = outputs.slice(0, names.length).reduce((sum, output) => sum + output);
    const probabilities = names.map((_, index) => outputs[index] / total);
    const decision = findLargest(outputs.map((output, index) => output * (weights?.[index] ?? 1)));
    const likeliest = findLargest(probabilities);
    if (decision === undefined) return { probabilities, decision: texts.textNone, note: texts.textConditional };
    return { probabilities, decision, note: decision === likeliest ? "" : texts.textWeighted };
  }

  // Return the probability of `decision` for `findings`: if it is one of `names`, given that one of them is true.
  function predictDecision({ heads }, names, decision, findings) {
    const outputs = predictDiagnoses(heads, findings);
    if (!names.includes(decision)) return outputs[names.length];
    return outputs[names.indexOf(decision)] / names.reduce((sum, _, index) => sum + outputs[index], 0);
  }

  // Return the CSS filter for (x - level) / width + 1/2. Each filter function clips to [0, 1], so their
  // order depends on `level`: the first must not clip a value that lies inside the window.
  function buildWindowFilter(level, width) {
    if (level > 0.5) return `brightness(${0.5 / level}) contrast(${(2 * level) / width})`;
    const span = width - 2 * level + 1;
    return `contrast(${1 / span}) brightness(${span / width})`;
  }

  // Fill `canvas` with MAP_COLOUR, with the grayscale `mapImage` as the alpha channel.
  function drawMap(canvas, mapImage) {
    canvas.width = mapImage.naturalWidth;
    canvas.height = mapImage.naturalHeight;
    const context = canvas.getContext("2d");
    context.drawImage(mapImage, 0, 0);
    const pixels = context.getImageData(0, 0, canvas.width, canvas.height);
    for (let offset = 0; offset < pixels.data.length; offset += 4) {
      pixels.data.set([...MAP_COLOUR, pixels.data[offset] * MAP_OPACITY], offset);
    }
    context.putImageData(pixels, 0, 0);
  }

  // Call transformView(factor, from, to) for the wheel, drags, pinches and keys on `viewport`. It must zoom by
  // `factor`, move the client point `from` to `to`, and return whether the view changed.
  function bindGestures(viewport, transformView) {
    const pointers = new Map();
    const getPoint = (event) => [event.clientX, event.clientY];

    function measurePointers() {
      const [first, second = first] = pointers.values();
      const centre = first.map((value, axis) => (value + second[axis]) / 2);
      return [centre, Math.hypot(first[0] - second[0], first[1] - second[1]) || 1];
    }

    viewport.addEventListener("pointerdown", (event) => {
      if (event.button || event.target.closest("button")) return;
      pointers.set(event.pointerId, getPoint(event));
      viewport.setPointerCapture(event.pointerId);
    });
    viewport.addEventListener("pointermove", (event) => {
      if (!pointers.has(event.pointerId)) return;
      const [from, oldDistance] = measurePointers();
      pointers.set(event.pointerId, getPoint(event));
      const [to, newDistance] = measurePointers();
      transformView(newDistance / oldDistance, from, to);
    });
    for (const type of ["pointerup", "pointercancel"]) viewport.addEventListener(type, (event) => pointers.delete(event.pointerId));
    // A touchpad's pinch is a wheel event with ctrlKey and small deltas. A wheel that cannot zoom out scrolls.
    viewport.addEventListener("wheel", (event) => {
      const factor = Math.exp(-clampValue(event.deltaY * (event.ctrlKey ? 0.01 : 0.002), -0.5, 0.5));
      if (transformView(factor, getPoint(event)) || event.ctrlKey || factor > 1) event.preventDefault();
    }, { passive: false });
    viewport.addEventListener("dblclick", (event) => {
      transformView(viewport.classList.contains("zoomed") ? 0 : 2.5, getPoint(event));
    });
    viewport.addEventListener("keydown", (event) => {
      if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in PAN_KEYS || event.key in ZOOM_KEYS)) return;
      const box = viewport.getBoundingClientRect();
      const from = [box.left + box.width / 2, box.top + box.height / 2];
      const to = from.map((value, axis) => value + 40 * (PAN_KEYS[event.key]?.[axis] ?? 0));
      if (transformView(ZOOM_KEYS[event.key] ?? 1, from, to)) event.preventDefault();
    });
  }

  function initViewer(viewer) {
    const [viewport, layers, image, canvas, mapSelect, invertButton, resetButton] = [
      ".viewer-viewport", ".viewer-layers", "img", "canvas", "[data-map]", "[data-invert]", "[data-reset-view]",
    ].map((selector) => viewer.querySelector(selector));
    const inputs = ["zoom", "level", "window"].map((name) => [name, viewer.querySelector(`[data-${name}]`)]);
    const maxZoom = Number(viewer.querySelector("[data-zoom]").max);
    // `centre` is the point of the image, from 0 to 1 on each axis, that is in the middle of `viewport`.
    const defaultView = { zoom: 1, level: 50, window: 100, isInverted: false, centre: [0.5, 0.5] };
    // Pages with the same data-view-key share their view. The suffix omits most of a personal link's secret.
    const viewKey = viewer.closest("[data-view-key]")?.dataset.viewKey.slice(-12);
    let view = defaultView;

    function updateView(changes) {
      view = { ...view, ...changes };
      const maxOffset = 0.5 - 0.5 / view.zoom;
      view.centre = view.centre.map((value) => clampValue(value, 0.5 - maxOffset, 0.5 + maxOffset));
      layers.style.setProperty("--zoom", view.zoom);
      layers.style.translate = view.centre.map((value) => `${-100 * value}%`).join(" ");
      viewport.classList.toggle("zoomed", view.zoom > 1);
      image.style.filter = `${buildWindowFilter(view.level / 100, view.window / 100)} invert(${Number(view.isInverted)})`;
      invertButton.ariaPressed = view.isInverted;
      for (const [name, input] of inputs) {
        input.value = view[name];
        const readout = name === "zoom" ? `${view.zoom.toFixed(1)}×` : `${view[name]}%`;
        input.closest("label").querySelector("[data-readout]").textContent = readout;
      }
      try {
        if (viewKey) sessionStorage.setItem("view", JSON.stringify({ [viewKey]: view }));
      } catch {
        // The browser blocks storage, so the next page starts with `defaultView`.
      }
    }

    function readStoredView() {
      try {
        return viewKey && JSON.parse(sessionStorage.getItem("view"))?.[viewKey];
      } catch {
        return undefined;
      }
    }

    bindGestures(viewport, (factor, from, to = from) => {
      const [box, imageBox] = [viewport, layers].map((element) => element.getBoundingClientRect());
      const middle = [box.left + box.width / 2, box.top + box.height / 2];
      const [oldView, zoom] = [view, clampValue(view.zoom * factor, 1, maxZoom)];
      const centre = [imageBox.width, imageBox.height].map((size, axis) => (
        view.centre[axis] + (from[axis] - middle[axis] - ((to[axis] - middle[axis]) * view.zoom) / zoom) / size
      ));
      updateView({ zoom, centre });
      return JSON.stringify(view) !== JSON.stringify(oldView);
    });
    for (const [name, input] of inputs) input.addEventListener("input", () => updateView({ [name]: Number(input.value) }));
    invertButton.addEventListener("click", () => updateView({ isInverted: !view.isInverted }));
    resetButton.addEventListener("click", () => updateView(defaultView));
    updateView(readStoredView());

    const reloadPicture = watchPicture(viewport, async () => {
      const mapUrl = mapSelect?.value;
      canvas.hidden = true;
      await loadImage(image, "failedImage");
      layers.style.setProperty("--aspect-ratio", image.naturalWidth / image.naturalHeight);
      if (!mapUrl) return;
      const mapImage = Object.assign(new Image(), { src: mapUrl });
      await loadImage(mapImage, "failedMap");
      if (mapSelect.value !== mapUrl) return;
      drawMap(canvas, mapImage);
      canvas.hidden = false;
    });
    mapSelect?.addEventListener("change", reloadPicture);
  }

  // Set the bar of `series` ("model" or "reader") in `row` to `probability`, and return its percentage label.
  function updateBar(row, series, probability) {
    row.querySelector(`svg.series-${series} rect`).setAttribute("width", `${100 * probability}%`);
    return `${Math.round(100 * probability)}%`;
  }

  function initFindings(container, rule) {
    const findingRows = [...container.querySelectorAll("[data-finding]")];
    const diagnosisRows = [...container.querySelectorAll("[data-diagnosis]")];
    const modelValues = findingRows.map((row) => Number(row.dataset.model));
    const readerValues = findingRows.map((row) => Number(row.dataset.initial));

    function renderRows() {
      findingRows.forEach((row, index) => {
        updateBar(row, "reader", readerValues[index]);
        row.querySelector("[data-value]").textContent = `${row.querySelector("input").value}%`;
        row.classList.toggle("changed", readerValues[index] !== modelValues[index]);
      });
      if (!rule?.heads.length || !diagnosisRows.length) return;
      const names = diagnosisRows.map((row) => row.dataset.diagnosis);
      const statusElement = container.querySelector(".diagnosis-status");
      const texts = statusElement.dataset;
      const modelProbabilities = decideDiagnosis(rule, names, modelValues, texts).probabilities;
      const { probabilities: readerProbabilities, decision, note } = decideDiagnosis(rule, names, readerValues, texts);
      // The line is always present under weights, so that the controls below it do not move.
      Object.assign(container.querySelector(".diagnosis-note"), { hidden: !rule.weights, textContent: note });
      diagnosisRows.forEach((row, index) => {
        row.querySelector("[data-model-value]").textContent = updateBar(row, "model", modelProbabilities[index]);
        row.querySelector("[data-value]").textContent = updateBar(row, "reader", readerProbabilities[index]);
        row.dataset.probability = readerProbabilities[index];
      });
      const statusText = readerValues.every((value, index) => value === modelValues[index])
        ? `${texts.textUnchanged} ${decision}`
        : `${texts.textCorrected} ${decision}`;
      // Screen readers announce every assignment to a live region, even of the same text.
      if (statusElement.textContent !== statusText) statusElement.textContent = statusText;
      const detail = {
        decision,
        findings: [...readerValues],
        isInitial: findingRows.every((row, index) => readerValues[index] === Number(row.dataset.initial)),
        predict: (findings) => predictDecision(rule, names, decision, findings),
      };
      container.dispatchEvent(new CustomEvent("findingschange", { bubbles: true, detail }));
    }

    function resetRow(row) {
      setInputValue(row.querySelector("input"), row.dataset.modelPercent);
    }

    findingRows.forEach((row, index) => {
      const input = row.querySelector("input");
      input.addEventListener("input", () => {
        // A slider at data-model-percent represents the model's unrounded probability.
        readerValues[index] = input.value === row.dataset.modelPercent ? modelValues[index] : input.value / 100;
        renderRows();
      });
      row.querySelector("[data-reset-finding]").addEventListener("click", () => {
        resetRow(row);
        input.focus({ preventScroll: true });
      });
    });
    container.querySelector("[data-reset-findings]")?.addEventListener("click", () => findingRows.forEach(resetRow));
    if (findingRows.length) renderRows();
  }

  // On a page with several lists of heads, a case selects its own with data-heads-index.
  const rules = [...document.querySelectorAll("[data-heads]")].map((script) => (
    { heads: JSON.parse(script.textContent), weights: JSON.parse(script.dataset.weights) }
  ));
  for (const container of document.querySelectorAll("[data-reader]")) {
    container.querySelectorAll(".viewer").forEach(initViewer);
    container.querySelectorAll(".slider").forEach(initSlider);
    for (const image of container.querySelectorAll("[data-picture] > img")) {
      watchPicture(image.parentElement, () => loadImage(image, "failedPicture"));
    }
    const headsIndex = container.querySelector("[data-heads-index]")?.dataset.headsIndex ?? 0;
    initFindings(container, rules[headsIndex]);
  }
})();
