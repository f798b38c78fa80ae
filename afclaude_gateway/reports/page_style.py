"""The style sheet of the usage page. Its colours stay apart for colour-blind readers."""

SERIES_COUNT = 6  # the last is for all other models

STYLE = """
:root {
  color-scheme: light dark;
  --page: #f6f7f9; --card: #fff; --text: #1b2230; --quiet: #5a6475; --line: #dfe3ea;
  --s0: #0b6bcb; --s1: #e08a00; --s2: #0f9d7a; --s3: #b455a0; --s4: #5fb4e6; --s5: #8b94a3;
}
@media screen and (prefers-color-scheme: dark) {
  :root {
    --page: #11151c; --card: #1a202a; --text: #e7ebf2; --quiet: #9ca7b8; --line: #2e3745;
    --s0: #4d9bf0; --s1: #f0a733; --s2: #2cc09a; --s3: #d684c4; --s4: #a5dbf7; --s5: #7c8696;
  }
}
* { box-sizing: border-box; }
body {
  margin: 0 auto; padding: 28px 16px; max-width: 1000px; background: var(--page);
  color: var(--text); font: 15px/1.45 system-ui, "Segoe UI", sans-serif;
}
h1 { margin: 0; font-size: 26px; }
h2 { margin: 0 0 12px; font-size: 16px; }
p { margin: 4px 0 0; }
.period { color: var(--quiet); }
.advice { margin: 0 0 8px; }
.quiet, th, footer { color: var(--quiet); font-size: 13px; }
.cards, .pair { display: grid; gap: 12px; }
.cards { grid-template-columns: repeat(4, 1fr); margin-top: 16px; }
.pair { grid-template-columns: 1fr 1fr; }
section {
  min-width: 0; margin-top: 12px; padding: 16px; break-inside: avoid;
  background: var(--card); border: 1px solid var(--line); border-radius: 10px;
}
.cards section { display: flex; flex-direction: column; margin: 0; }
.figure { font-size: 26px; font-weight: 650; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th { font-weight: 500; }
td b { font-weight: 600; }
th, td { padding: 6px 0 6px 24px; text-align: right; white-space: nowrap; }
td { border-top: 1px solid var(--line); }
th:first-child, td:first-child {
  width: 100%; padding-left: 0; text-align: left; white-space: normal; overflow-wrap: anywhere;
}
.chart { display: grid; grid-template: 200px 19px / auto 1fr; gap: 4px 8px; margin: 20px 0 14px; }
.chart svg { display: block; width: 100%; height: 100%; overflow: visible; }
.chart line { stroke: var(--line); vector-effect: non-scaling-stroke; }
.amounts {
  display: flex; flex-direction: column; justify-content: space-between; margin: -9px 0;
  text-align: right;
}
.dates { position: relative; grid-column: 2; }
.dates span { position: absolute; transform: translateX(-50%); white-space: nowrap; }
.swatch { width: 10px; height: 10px; margin-right: 7px; }
.s0 { fill: var(--s0); } .s1 { fill: var(--s1); } .s2 { fill: var(--s2); }
.s3 { fill: var(--s3); } .s4 { fill: var(--s4); } .s5 { fill: var(--s5); }
footer { margin-top: 16px; }
@media screen and (max-width: 700px) {
  .cards { grid-template-columns: 1fr 1fr; }
  .pair { grid-template-columns: 1fr; gap: 0; }
  h1, .figure { font-size: 21px; }
  .optional { display: none; }
  .dates { font-size: 11px; }
  th, td { padding-left: 14px; }
}
@media print {
  body { padding: 0; background: none; font-size: 12px; }
  section { margin-top: 8px; padding: 10px 12px; }
  h2 { margin-bottom: 4px; font-size: 14px; }
  th, td { padding-top: 3px; padding-bottom: 3px; }
  .quiet, th, footer { font-size: 11px; }
  h1, .figure { font-size: 20px; }
  .chart { grid-template-rows: 140px 15px; }
}
"""
