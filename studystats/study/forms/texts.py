"""The catalogue of the texts that participants read.

The researcher's own texts are in study.toml. A study's texts.toml replaces entries of the catalogue.
"""

from markupsafe import Markup

from studystats.common.html.texts import READER_TEXTS, format_entry

# Format strings by key. A `Markup` entry contains HTML, and escapes the values that are put into it.
TEXTS = {
    "frame.language": "en",
    "frame.direction": "ltr",
    "frame.error_title": "Check your answer: ",
    "frame.one_error": "This page is not saved yet. Please check the marked answer.",
    "frame.several_errors": "This page is not saved yet. Please check the marked answers.",
    "frame.already_answered": "You had already answered that step, and answers cannot be changed.",
    "frame.already_joined": (
        "This browser has already joined the study, so this is the same session. "
        "If it is not yours, open the study's link in a private window."
    ),
    "frame.timed_out": "The time for the last case ran out before your answer was saved.",
    "frame.resume": "You can stop at any time, and continue later from this page's address.",
    "frame.withdraw": "Withdraw from the study",
    "frame.contact": "Questions: {contact}",
    "frame.disclaimer": "For research only. Not for the care of patients.",
    "form.save_failure": (
        "Not saved yet: the server cannot be reached. Your entries are kept, and this page keeps trying."
    ),
    "form.awaiting_pictures": (
        "You can continue once the pictures have loaded, which needs JavaScript. "
        "If they do not, reload this page: your entries are kept."
    ),
    "answered.heading": "Answers cannot be changed",
    "answered.text": "You have already answered that page. Saved answers cannot be changed.",
    "answered.link": "Continue where you left off",
    "joined.heading": "Is this your session?",
    "joined.text": "Someone has already joined the study in this browser. Please take part only once.",
    "joined.resume": "Yes, continue my session",
    "joined.replace": "No, I am someone else and have not taken part",
    "field.optional": "{label} (optional)",
    "field.text_placeholder": "Please do not name anyone.",
    "field.missing": "Please answer this question.",
    "field.invalid_number": "Enter a number from {low:g} to {high:g}.",
    "field.invalid_choice": "Choose one of the options.",
    "field.choose_several": "Tick all that apply.",
    "field.too_long": "Please keep to {limit:,} characters; this has {length:,}.",
    "consent.heading": "Your consent",
    "consent.label": "I have read this, and I agree to take part.",
    "consent.missing": "Tick the box if you wish to take part.",
    "consent.changed": "This text has changed since you opened it. Please read it again.",
    "consent.button": "Take part",
    "consent.decline": (
        "If you would rather not, close this page: nothing has been stored. Consent version {version}."
    ),
    "consent.cookie": "If you take part, a cookie brings this browser back to your own session.",
    "instructions.heading": "What you will do",
    "instructions.after_estimate": (
        "You will then see the model's advice and give a final estimate, which may be the same or different."
    ),
    "instructions.after_diagnosis": "You will then see the model's diagnosis. Say whether you agree.",
    "instructions.with": "The model's advice is shown together with the case, and you give one answer.",
    "instructions.request": "You can ask to see the model's advice before you give your one answer.",
    "instructions.unaided": "There is no advice, and you give one answer.",
    "instructions.some_cases": "For some cases: {procedure}",
    "instructions.link": (
        "Keep your personal link, and do not share it. "
        "You need it to continue on another device, or to withdraw later."
    ),
    "instructions.button_one": "Start the case",
    "instructions.button_several": "Start the {count} cases",
    "case.heading": "Case {order} of {count}",
    "case.progress": "Progress through the cases",
    "case.practice_heading": "Practice case {order} of {count}",
    "case.unaided": "There is no advice for this case.",
    "case.open_advice": "Show the model's advice",
    "case.confidence": "The model's confidence: {percent:g}%",
    "case.seconds_left": "Seconds left:",
    "ready.text": "You have {seconds} seconds for this case. Save your answer within that time.",
    "ready.button": "Show the case",
    "feedback.answer": "Your answer: {answer}",
    "feedback.truth": "The correct answer: {truth}",
    "feedback.button": "Continue",
    "feedback.last": "That was the last practice case. The next cases count, and have no feedback.",
    "case.missing_value": "not recorded",
    "case.final_button": "Save and continue",
    "estimate.image": "The patient's image",
    "estimate.features": "The patient",
    "estimate.first_label": "What is this patient's risk of {outcome}, from 0 to 100?",
    "estimate.first_button": "Save and show the model's advice",
    "estimate.final_label": "What is your final estimate of the risk, from 0 to 100?",
    "estimate.reminder": "Your first was {first}%.",
    "estimate.advice": "The model's advice",
    "estimate.high": "High risk of {outcome}",
    "estimate.low": "Low risk of {outcome}",
    "estimate.threshold": "In this study, a risk of {threshold:g}% or more counts as high.",
    "estimate.truth_high": "This patient developed {outcome}.",
    "estimate.truth_low": "This patient did not develop {outcome}.",
    "estimate.picture_heading": "Explanation",
    "estimate.picture": "The model's explanation of its advice",
    "quantity.first_label": "What is your estimate of the {outcome}, from {low:g} to {high:g}?",
    "quantity.final_label": "What is your final estimate of the {outcome}, from {low:g} to {high:g}?",
    "quantity.reminder": "Your first was {first}.",
    "quantity.list_raises": "Raising the estimate",
    "quantity.list_lowers": "Lowering it",
    "contribution.heading": "Explanation by feature contribution",
    "contribution.list_raises": "Raising the risk",
    "contribution.list_lowers": "Lowering it",
    "contribution.empty_list": "nothing",
    "contribution.legend": "A longer bar means a stronger effect.",
    "contribution.common_scale": "The scale is the same for every patient.",
    "contribution.waterfall": (
        "Each bar starts where the one above it ends. The risk is high to the right of the dashed line."
    ),
    "contribution.baseline": "A typical patient",
    "contribution.total": "This patient",
    "contribution.threshold": "threshold",
    "contribution.raises": "raises",
    "contribution.lowers": "lowers",
    "contribution.neutral": "neutral",
    "example.heading": "Explanation by example",
    "example.high": Markup(
        "Of the earlier patients who <strong>developed {outcome}</strong>, "
        "this is the one most like your patient."
    ),
    "example.low": Markup(
        "Of the earlier patients who <strong>did not develop {outcome}</strong>, "
        "this is the one most like your patient."
    ),
    "example.case_column": "Your patient",
    "example.example_column": "Earlier patient",
    "group.heading": "Explanation by similar patients",
    "group.summary": Markup(
        "Of the {count} earlier patients most like yours, "
        "<strong>{positives} developed {outcome}</strong> and {negatives} did not."
    ),
    "group.legend": "Each circle is one patient; a filled one developed it.",
    "diagnosis.first_heading": "Look at the image",
    "diagnosis.first_text": "The model's diagnosis comes next.",
    "diagnosis.first_label": "What is your diagnosis?",
    "diagnosis.first_button": "Show the model's diagnosis",
    "diagnosis.advice": "The model's diagnosis",
    "diagnosis.reminder": "Your first diagnosis was: {first}",
    "diagnosis.picture": "The model's explanation of its diagnosis",
    "diagnosis.final_label": "Do you agree?",
    "diagnosis.agree": "Yes: {diagnosis}",
    "diagnosis.disagree": "No: {diagnosis}",
    "diagnosis.other": "another diagnosis",
    "diagnosis.other_label": "Which diagnosis?",
    "diagnosis.findings_label": "Correct the findings behind it",
    "diagnosis.findings_legend": (
        "The upper, blue bar is the model's probability. Move the lower, red one where you disagree."
    ),
    "diagnosis.comment_label": "Comment",
    "screening.heading": "Before you start",
    "screening.button": "Continue",
    "ineligible.heading": "Thank you for your interest",
    "ineligible.text": "This study is for other participants, so it ends here.",
    "start.heading": "A few questions first",
    "start.button": "Continue",
    "interlude.heading": "Before the next page",
    "interlude.button": "Continue",
    "block.heading": "About the cases that you have just seen",
    "block.button": "Continue",
    "washout.heading": "Between the two sessions",
    "washout.closed": "The first session is complete. Please open your personal link again from {time} UTC.",
    "washout.open": "The second session is open.",
    "washout.button": "Start the second session",
    **READER_TEXTS,
    "questions.heading": "A few last questions",
    "questions.button": "Finish",
    "explanation.contribution": "Feature contribution",
    "explanation.example": "Example",
    "explanation.both": "Both",
    "explanation.findings": "Findings",
    "explanation.maps": "Maps",
    "explanation.none": "None",
    "explanation.group": "Similar patients",
    "agreement.1": "Strongly disagree",
    "agreement.2": "Disagree",
    "agreement.3": "Neutral",
    "agreement.4": "Agree",
    "agreement.5": "Strongly agree",
    "done.heading": "Thank you",
    "done.default_text": "Your answers are saved. You can close this page.",
    "done.resume": "If you change your mind, come back to this page's address.",
    "panel.code": "Your completion code:",
    "panel.return": "Return to complete your submission",
    "panel.storage": "Your panel id is stored apart from your answers, and is erased if you withdraw.",
    "panel_missing.heading": "Your link has no participant id",
    "panel_missing.text": "Please open the study from the site that invited you.",
    "panel_used.heading": "You have already joined",
    "panel_used.text": "To continue, open your personal link, or use the browser in which you began.",
    "withdraw.heading": "Withdraw from the study?",
    "withdraw.warning": (
        "This erases all your answers from the study's database and cannot be undone. "
        "Only the fact that someone withdrew is kept."
    ),
    "withdraw.alternative": (
        "To take a break instead, just close the page. Your link will bring you back to where you were."
    ),
    "withdraw.button": "Erase my answers and withdraw",
    "withdraw.cancel": "Keep my answers and go back",
    "withdrawn.heading": "You have withdrawn",
    "withdrawn.text": (
        "Your answers have been erased from the study's database, and your link no longer works."
    ),
    "home.heading": "Please use your link",
    "home.text": "To take part, or to continue, open the link that you were sent.",
    "400.heading": "That did not work",
    "400.text": "Nothing was stored. Please open your link again.",
    "403.heading": "That was not accepted",
    "403.text": "Nothing was stored. Please open your link again, and answer there.",
    "404.heading": "This link is not in use",
    "404.text": (
        "Please check that you copied all of it. If you withdrew from the study, your answers are erased."
    ),
    "413.heading": "That was too long",
    "413.text": "Nothing was stored. Please go back and shorten your text.",
    "429.heading": "Too many people are joining",
    "429.text": "Please try again later.",
    "500.heading": "Something went wrong",
    "500.text": "Your earlier answers are safe. Please open your link again.",
    "503.heading": "The study is not open",
    "503.text": "Please try your link again later.",
    "preview.notice": "Preview: nothing is stored.",
    "preview.index_link": "All previews",
    "preview.heading": "Previews",
    "preview.text": "Go through the study as a participant of each counterbalancing cell would.",
    "preview.link": "(each participant's own link)",
    "preview.next": "Preview the next participant's cases",
}


def format_text(key: str, **values: object) -> str:
    """Return the text `key`, with its placeholders replaced by `values`."""
    return format_entry(TEXTS, key, **values)
