// A participant's page: its history entry, its draft, validation, and saving with retries.
"use strict";
(() => {
  const RETRY_MILLISECONDS = 2000;
  const TIMEOUT_MILLISECONDS = 15000;
  const frame = document.querySelector("[data-survey]");
  const { link, pageIndex, pageUrl, shownUrl } = frame.dataset;
  // The suffix tells links apart without storing their secret.
  const draftPrefix = link && `draft:${link.slice(-8)}:`;

  // Return callback(localStorage), or undefined if the page has no drafts or the browser blocks storage.
  function accessDrafts(callback) {
    try {
      return draftPrefix && callback(localStorage);
    } catch {
      return undefined;
    }
  }

  function deleteDrafts(isObsolete) {
    accessDrafts((storage) => Object.keys(storage).filter(isObsolete).forEach((key) => storage.removeItem(key)));
  }

  function deleteDraftsBefore(index) {
    deleteDrafts((key) => key.startsWith(draftPrefix) && Number(key.slice(draftPrefix.length)) < index);
  }

  // An unacknowledged consent keeps its ticket, so that sending it again enrols no second participant.
  function storeDraft(form, { withTicket = false } = {}) {
    const { ticket, consent, ...entries } = Object.fromEntries(new FormData(form));
    const values = Object.fromEntries(Object.entries(entries).filter(([name]) => !name.startsWith("consent-")));
    const draft = JSON.stringify(withTicket && consent ? { ticket } : values);
    if (pageIndex) accessDrafts((storage) => storage.setItem(draftPrefix + pageIndex, draft));
  }

  function restoreDraft(form) {
    const draft = accessDrafts((storage) => JSON.parse(storage.getItem(draftPrefix + pageIndex))) ?? {};
    for (const input of form.elements) {
      if (!Object.hasOwn(draft, input.name)) continue;
      if (["radio", "checkbox"].includes(input.type)) input.checked = input.value === draft[input.name];
      else input.value = draft[input.name];
      input.dispatchEvent(new Event("input", { bubbles: true }));
    }
  }

  // POST `body` to `url` until the status is below 500, and return that response. `shouldRetry` is called
  // after each failure; return null if it is false. `delay` keeps the time since `eventTime` out of the timings.
  async function postWithRetries(url, body, eventTime, shouldRetry = () => true) {
    for (;;) {
      body.set("delay", (Date.now() - eventTime) / 1000);
      const options = { method: "POST", body, headers: { "X-Requested-With": "fetch" } };
      const response = await fetch(url, { ...options, signal: AbortSignal.timeout(TIMEOUT_MILLISECONDS) }).catch(() => null);
      if (response && response.status < 500) return response;
      if (!shouldRetry()) return null;
      await new Promise((resolve) => {
        setTimeout(resolve, RETRY_MILLISECONDS);
        addEventListener("online", resolve, { once: true });
      });
      if (!shouldRetry()) return null;
    }
  }

  // The server validates again. While `isTyping`, a prefix of a valid number shows no error.
  function validateNumber(input, isTyping) {
    const text = input.value.trim().replace(/\s*%$/, "").replace("\u2212", "-").replace(",", ".");
    const [value, min, max] = [text, input.dataset.min, input.dataset.max].map(Number);
    const isValid = !input.value.trim() || (text !== "" && value >= min && value <= max);
    const isPrefix = isTyping && /^-?\d*\.?$/.test(text) && !(value > max);
    const message = isValid || isPrefix ? "" : input.dataset.error;
    input.setCustomValidity(isValid ? "" : input.dataset.error);
    input.ariaInvalid = message ? "true" : null;
    const errorElement = document.getElementById(`${input.name}-error`);
    if (errorElement.textContent !== message) errorElement.textContent = message;
  }

  function initFields(form) {
    for (const input of form.querySelectorAll(".number-input")) {
      input.addEventListener("input", () => validateNumber(input, document.activeElement === input));
      input.addEventListener("change", () => validateNumber(input, false));
    }
    for (const field of form.querySelectorAll("[data-choice-name]")) {
      const updateVisibility = () => {
        field.hidden = form.elements[field.dataset.choiceName].value !== field.dataset.choiceInput;
      };
      form.addEventListener("input", updateVisibility);
      updateVisibility();
    }
    // Implicit submission would save the other fields unseen, so only a form's sole number input has it.
    form.addEventListener("keydown", (event) => {
      const isSoleNumber = event.target.matches(".number-input") && form.querySelectorAll("[name]:not([type=hidden], button)").length === 1;
      if (event.key === "Enter" && event.target.matches("input") && !isSoleNumber) event.preventDefault();
    });
    restoreDraft(form);
    form.addEventListener("input", () => storeDraft(form));
  }

  // Count `element` down from now, and then call `onExpiry`. The server enforces the limit itself.
  function startCountdown(element, onExpiry) {
    const deadline = Date.now() + 1000 * element.dataset.secondsLeft;
    const interval = setInterval(() => {
      const secondsLeft = Math.max(Math.ceil((deadline - Date.now()) / 1000), 0);
      element.querySelector("strong").textContent = secondsLeft;
      if (secondsLeft) return;
      clearInterval(interval);
      onExpiry();
    }, 100);
  }

  // Disable `button` while a picture is missing. When all were first shown, tell the server and call `onShown`.
  function watchPictures(form, button, onShown) {
    let isReported = false;
    function updateButton() {
      button.disabled = Boolean(document.querySelector("[data-picture]:not([data-picture=loaded])"));
      form.querySelector("[data-awaiting-pictures]").hidden = !button.disabled;
      if (button.disabled || isReported) return;
      isReported = true;
      onShown();
      if (shownUrl) postWithRetries(shownUrl, new URLSearchParams({ ticket: form.elements.ticket.value }), Date.now());
    }
    document.addEventListener("picturechange", updateButton);
    updateButton();
  }

  // Return the function that ends the page at its time limit.
  function initSaving(form) {
    const failureNotice = form.querySelector("[data-save-failure]");
    // The latest press of a button. An edit cancels its retries, since nobody has saved the edited form.
    let attempt = null;
    form.addEventListener("input", () => {
      attempt = null;
      failureNotice.hidden = true;
    });
    let isLeaving = false;
    async function saveValues(values) {
      const current = (attempt = { time: attempt?.time ?? Date.now() });
      storeDraft(form, { withTicket: true });
      const response = await postWithRetries(location.href, new URLSearchParams(values), current.time, () => {
        if (attempt === current && failureNotice.hidden) {
          failureNotice.hidden = false;
          failureNotice.scrollIntoView({ block: "nearest" });
        }
        return attempt === current;
      });
      if (!response || isLeaving) return;
      isLeaving = true;
      if (response.status === 204) {
        deleteDraftsBefore(pageIndex ? Number(pageIndex) + 1 : Infinity);
        location.assign(response.headers.get("Location"));
      } else {
        // The server refused the form. A plain submission shows its reason.
        storeDraft(form);
        form.submit();
      }
      // The participant may cancel the navigation.
      setTimeout(() => (isLeaving = false), RETRY_MILLISECONDS);
    }
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      saveValues(new FormData(form, event.submitter));
    });
    // An answer that was saved in time keeps retrying. Entries that nobody saved are not sent.
    return () => {
      form.inert = true;
      if (!attempt) saveValues({ ticket: form.elements.ticket.value, timed_out: "yes" });
    };
  }

  // The second click of a double click on Save may be the first on this page.
  addEventListener("click", (event) => {
    if (event.detail < 2) return;
    event.preventDefault();
    event.stopPropagation();
  }, { capture: true, once: true });
  // A page from the back/forward cache may have been answered since.
  addEventListener("pageshow", (event) => {
    if (!event.persisted) return;
    document.body.hidden = true;
    location.reload();
  });
  // Back then requests this page and not the current one, and never repeats a POST.
  history.replaceState(null, "", pageUrl ?? location.href);
  // A bookmark of an answered page resumes the study.
  const resumeLink = document.querySelector("[data-resume]");
  if (resumeLink && performance.getEntriesByType("navigation")[0]?.type === "navigate") location.replace(resumeLink.href);

  // A link is unused after a withdrawal, which may have happened on another device.
  deleteDraftsBefore("unusedLink" in frame.dataset ? Infinity : Number(pageIndex));
  // Once the cookie has arrived, a consent's ticket would only enrol the next person in this session.
  if (pageUrl || "joined" in frame.dataset) deleteDrafts((key) => /^draft:.*:0$/.test(key));
  const form = document.querySelector("form");
  if (!form) return;
  const button = form.querySelector("button.primary");
  initFields(form);
  const expirePage = initSaving(form);
  const countdown = document.querySelector("[data-seconds-left]");
  const startClock = () => countdown && startCountdown(countdown, expirePage);
  const hasPictures = Boolean(form.querySelector("[data-awaiting-pictures]"));
  // After a reload the clock is running already; otherwise it waits for the pictures.
  const startsWithPictures = hasPictures && !countdown?.hasAttribute("data-running");
  if (!startsWithPictures) startClock();
  if (hasPictures) watchPictures(form, button, () => startsWithPictures && startClock());
})();
