"""A power analysis as text and as a page."""

from studystats.common.reports.elements import format_bounds
from studystats.planning.plan import MAX_PARTICIPANTS
from studystats.planning.power import AnyAssumptions, PowerAnalysis, get_max_cases
from studystats.planning.reader_power import ReaderAssumptions


def format_power_summary(analysis: PowerAnalysis) -> str:
    """Return `analysis` as the text that `study-power` prints."""
    return "\n\n".join("\n  ".join([heading, *lines]) for heading, lines in _build_sections(analysis).items())


def render_power_page(analysis: PowerAnalysis) -> str:
    """Return `analysis` as a self-contained HTML page, with a plot of its curve."""
    from studystats.common.html.figures import RED, create_figure, embed_svg, to_svg
    from studystats.common.html.page import render_page

    svg, plan = "", analysis.plan
    if points := [(point.participants, point.cases) for point in analysis.curve if point.cases]:
        with create_figure(6.5, 4) as figure:
            axes = figure.subplots()
            axes.plot(*zip(*points, strict=True), "o-", label=f"{analysis.target:.0%} power")
            axes.plot(
                plan.participants,
                plan.cases,
                "s",
                color=RED,
                label=f"The plan: {analysis.estimate.power:.0%}",
            )
            axes.set(xlabel="participants", ylabel="cases", xlim=(0, None), ylim=(0, None))
            axes.locator_params(integer=True)
            axes.legend()
            svg = to_svg(figure)
    caption = f"The cases that each number of participants needs for {analysis.target:.0%} power."
    sections = _build_sections(analysis)
    return render_page(
        "studystats.planning", "power.html", sections=sections, svg=svg, caption=caption, embed_svg=embed_svg
    )


def _build_sections(analysis: PowerAnalysis) -> dict[str, list[str]]:
    plan, assumed, estimate = analysis.plan, analysis.assumptions, analysis.estimate
    aim = f"a difference of {assumed.effect:g}"
    if plan.margin:
        claim = "non-inferiority" if isinstance(assumed, ReaderAssumptions) else "equivalence"
        aim = f"{claim} within {plan.margin:g}"
    details: list[str] = [plan.allocation]
    details += [f"{plan.cases_each} cases each"] * bool(plan.cases_each)
    details += [f"{plan.conditions} conditions"] * (plan.conditions > 2)
    details += [f"one of {plan.comparisons} comparisons"] * (plan.comparisons > 1)
    details += [f"{plan.analysed_count} participants compared"] * bool(plan.dropout)
    study = f"{plan.participants} participants x {plan.cases} cases ({', '.join(details)})"
    if estimate.reason:
        sections: dict[str, list[str]] = {f"{study} cannot answer the question: {estimate.reason}.": []}
    else:
        source = "Computed for the Obuchowski-Rockette test, with readers and cases random"
        if estimate.simulations:
            source = f"{format_bounds(estimate.ci, '.0%')} from {estimate.simulations:,} simulated studies"
        lines = [source]
        if estimate.half_width is not None:
            lines.append(f"The effect's 95% interval will be about +/- {estimate.half_width:.3g}")
        sections = {f"Power {estimate.power:.0%} to show {aim} with {study}": lines}
    too_many_cases = f"not even {get_max_cases(assumed):,}"
    if analysis.required_sizes:
        participants, cases = analysis.required_sizes
        sections[f"For {analysis.target:.0%} power"] = [
            f"with {plan.cases} cases: {participants or f'not even {MAX_PARTICIPANTS:,}'} participants",
            f"with {plan.participants} participants: {cases or too_many_cases} cases",
        ]
    if analysis.curve:
        sections[f"Participants by cases, for {analysis.target:.0%} power"] = [
            f"{point.participants:>4} x {point.cases or too_many_cases}" for point in analysis.curve
        ]
    return sections | {"Assumed": _format_assumptions(assumed)}


def _format_assumptions(assumed: AnyAssumptions) -> list[str]:
    if isinstance(assumed, ReaderAssumptions):
        return [
            f"effect {assumed.effect:g} on {assumed.measure}, from {assumed.baseline:.3g}, with "
            f"{assumed.prevalence:.0%} of the cases positive",
            f"SD between readers: ability {assumed.reader_sd:.3g}, effect {assumed.effect_sd:.3g}",
            "correlations r1 {:.2f}, r2 {:.2f}, r3 {:.2f}".format(*assumed.correlations)
            + f"; case variance {assumed.case_variance:.3g} times the model's",
            *["With no SD of the effect the power is optimistic: try --effect-sd 0.02 too"]
            * (assumed.effect_sd == 0),
        ]
    baseline = assumed.baseline
    scale = f"standard deviation {assumed.sd:.3g}" if baseline is None else f"first rate {baseline:.3g}"
    fractions = "participants {:.0%}, their slopes {:.0%}, cases {:.0%}, their slopes {:.0%}".format(
        *assumed.shares
    )
    pairs = f", a participant's view of a case {assumed.pair_share:.0%}" * bool(assumed.pair_share)
    return [f"effect {assumed.effect:g}, {scale}", f"shares of variance: {fractions}{pairs}"]
