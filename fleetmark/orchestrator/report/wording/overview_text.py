"""Words the conclusion of `compare`. It rests on the same ranking as `rank`, so the two always agree."""

from fleetmark.orchestrator.analysis.procurement.overview import Overview
from fleetmark.orchestrator.analysis.procurement.ranking import Conclusion, Ranking
from fleetmark.orchestrator.model.formatting import count, digits, listed
from fleetmark.orchestrator.model.status import Status
from fleetmark.orchestrator.report.wording import buying_text, footnotes, ranking_text
from fleetmark.orchestrator.report.wording.ranking_text import MIN_QUIET_SHARE


def conclusion(overview: Overview) -> str:
    """Say which pool is the fastest, or why that is not known, and what could change the answer."""
    rows, ranking = overview.comparison.rows, overview.ranking
    if not any(row.devices for row in rows):
        return "No case gave a usable result."
    if len(ranking.rows) == 1:
        measured = len({row.key for row in rows if row.devices})
        devices = count(ranking.rows[0].devices, "device")
        return f"Measured {_cases(measured, overview)} on {devices}.{_problems(overview)}"
    return " ".join([_answer(overview), *_reservations(overview)])


def hint(overview: Overview) -> str:
    """Say where to find what the short comparison leaves out."""
    if overview.ranking.lead is None:
        return "Add `--details` for intervals, energy and latency."
    return "Add `--details` for every figure. `fleetmark rank` finds the best buy."


def _problems(overview: Overview) -> str:
    marked = sum(footnotes.has_problem(row, overview) for row in overview.comparison.rows)
    return f" There are problems in {count(marked, 'case')}: see `fleetmark check`." if marked else ""


def _cases(number: int, overview: Overview) -> str:
    total = len({row.key for row in overview.comparison.rows})
    return count(number, "case") if number >= total else f"{number:,} of {count(total, 'case')}"


def _answer(overview: Overview) -> str:
    ranking = overview.ranking
    if ranking.conclusion == Conclusion.BASELINE_NOT_MEASURED:
        return (
            "No pool can be called the fastest: the baseline has no result. Choose another with `--baseline`."
        )
    ranked = [row for row in ranking.rows if row.rank]
    if len(ranked) < 2 or ranking.lead is None:
        if ranked:
            return f"No pool can be called the fastest: only {ranked[0].pool} can be ranked."
        return "No pool can be called the fastest: no two have a set of cases to compare them on."

    best, second, last = ranked[0], ranked[1], ranked[-1]
    basis, per_gpu = ranking_text.scope(ranking), ranking_text.per_gpu(ranking)
    if any(why.is_probe for why in ranking.left_out):
        basis = basis.replace(" cases", " application cases")
    if ranking.conclusion == Conclusion.TIE:
        return f"Too close to call: {ranking_text.tied_pools(ranking)} tie, {basis}."
    lead = f"{digits(ranking.lead)}× as fast as {second.pool}{per_gpu}"
    if doubt := ranking_text.doubt(ranking):
        return f"{doubt}: {best.pool} is {lead}, {basis}.{buying_text.reasons(ranking.doubts)}"
    if ranking_text.has_lone_device(ranking):
        return f"{best.pool} measured {lead}, {basis}. One device can't show whether that holds for a pool."
    leads = f"{digits(ranking.lead)}× {second.pool}"
    if last is not second and best.score and last.score:
        over_last = f"{digits(best.score / last.score)}× {last.pool}"
        leads += f" and {over_last}" if len(ranked) == 3 else f" (the next) and {over_last} (the slowest)"
    among = "" if len(ranked) == len(ranking.rows) else " of the ranked pools"
    return f"{best.pool} is the fastest{per_gpu}{among}: {leads}, {basis}."


def _reservations(overview: Overview) -> list[str]:
    ranking = overview.ranking
    sentences = _unranked(ranking)
    ranked = [row for row in ranking.rows if row.rank]
    if len(ranked) < 2:
        return sentences
    if held_back := [row.pool for row in ranked if (row.delivered_share or 1) < MIN_QUIET_SHARE]:
        sentences.append(
            f"That counts the slow or failed devices of {listed(held_back)}, which medians hide."
        )
    if wrong := [
        row.pool for row in ranked if any(Status.WRONG_RESULT in case.failures for case in row.failed_cases)
    ]:
        sentences.append(f"A device of {listed(wrong)} gave a wrong result.")
    if contention := ranking_text.contention(ranking):
        sentences.append(contention.strip())
    upsets = [(name, pool) for name, pool in ranking.winner_without.items() if pool != ranked[0].pool]
    if upsets and not ranking_text.doubt(ranking):
        sentences.append(f"Without {upsets[0][0]}, {upsets[0][1]} would be first.")
    return sentences


def _unranked(ranking: Ranking) -> list[str]:
    """Name the pools that the answer leaves out, as one of them may be faster."""
    if ranking.unranked_imports:
        imports = f"The imported figures of {listed(ranking.unranked_imports)} are not ranked"
        sentences = [f"{imports}; see `fleetmark rank --with-imported`."]
    else:
        sentences = []
    if not any(row.rank for row in ranking.rows):
        return sentences
    explained = {*ranking.unranked_imports, *(row.pool for row in ranking.rows if row.disqualified)}
    if others := [row.pool for row in ranking.rows if not row.rank and row.pool not in explained]:
        sentences.append(f"Not ranked, for lack of a case in common with the rest: {listed(others)}.")
    return [*sentences, *ranking_text.disqualifications(ranking)]
