import { readFileSync } from 'node:fs';
import { formatDuration } from '../duration.ts';
import { type Comparison, isDasi, type Outcome } from '../simulate/compare.ts';
import { cutOffs, legendOf, MARK, percent, summarise, tabulate } from '../simulate/table.ts';
import { type Chart, rateShown, timeShown, trafficChart, waitsChart } from './charts.ts';

/** The page may load nothing and send nothing. */
const POLICY = "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'";

/** One page that holds all that it needs. */
export function renderReport(comparison: Comparison): string {
  const { name, results } = comparison;
  const shown = timeShown(comparison);
  const charts = results.map((outcome) => trafficChart(outcome, shown));
  const top = rateShown(comparison, charts);
  const clipped = top ? `, which stops at ${top.toLocaleString('en-US')}` : '';
  const traffic = results.map((outcome, at) => {
    const score = `${percent(outcome.lost)} lost, ${outcome.load.toFixed(1)}× load`;
    return figure(outcome, { ...(charts[at] as Chart), top }, score);
  });
  const waits = results.map((outcome) => figure(outcome, waitsChart(comparison, outcome)));
  const legend = legendOf(comparison).map(([term, meaning]) => {
    const label = term === MARK ? '<span class="dasi">Shaded</span>' : term;
    return `<dt>${label}</dt><dd>${escapeHtml(meaning)}</dd>`;
  });
  const warnings = cutOffs(comparison).map((text) => `<p class="warning">${escapeHtml(text)}</p>`);

  return `<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="${POLICY}">
<title>${escapeHtml(name)} · dasi simulate</title>
<style>${asset('uPlot.min.css')}\n${asset('page.css')}</style>
</head>
<body>
<main>
<h1>${escapeHtml(name)}</h1>
<p>${escapeHtml(summarise(comparison))}</p>
<div class="scroll">${table(comparison)}</div>
${warnings.join('\n')}
<dl class="note">${legend.join('\n')}</dl>
<section id="traffic">
<h2>Traffic over time</h2>
<p class="note"><span class="key requests">Requests</span> and <span class="key successes">successes</span> per second in the first ${formatDuration(shown)}, on one scale${clipped}.</p>
<div class="charts">${traffic.join('\n')}</div>
</section>
<section id="waits">
<h2>The wait before each retry</h2>
<p class="note">A wait is drawn from within its <span class="key range">range</span>. Pacing may then hold the retry for longer.</p>
<div class="charts">${waits.join('\n')}</div>
</section>
</main>
<!-- The charts are drawn with uPlot.\n\n${asset('licenses/uplot.txt')}-->
<script>${asset('page.js')}</script>
</body>
</html>
`;
}

/** The build puts these beside the command. */
function asset(name: string): string {
  return readFileSync(new URL(name, import.meta.url), 'utf8');
}

function table(comparison: Comparison): string {
  const [headings = [], ...rows] = tabulate(comparison);
  const head = headings.map((heading) => `<th scope="col">${heading}</th>`);
  const body = rows.map(([strategy, ...cells], at) => {
    const figures = cells.map((cell) => `<td>${escapeHtml(cell)}</td>`);
    return `<tr${mark(comparison.results[at] as Outcome)}><th scope="row">${strategy}</th>${figures.join('')}</tr>`;
  });
  return `<table><thead><tr>${head.join('')}</tr></thead><tbody>${body.join('\n')}</tbody></table>`;
}

function mark(outcome: Outcome): string {
  return isDasi(outcome) ? ' class="dasi"' : '';
}

function figure(outcome: Outcome, chart: Chart | undefined, score = ''): string {
  if (!chart) return '';
  const { strategy } = outcome;
  return `<figure data-strategy="${strategy}">
<figcaption${mark(outcome)}><b>${strategy}</b> <span>${escapeHtml(score)}</span></figcaption>
<div role="img" aria-label="Chart of ${chart.kind}: ${strategy}" data-chart="${escapeHtml(JSON.stringify(chart))}"></div>
</figure>`;
}

function escapeHtml(text: string): string {
  return text.replace(/[&<>"']/g, (character) => `&#${character.charCodeAt(0)};`);
}
