/** The most that any span of `per` holds. Each start is a time, or a time and an amount. */
export function busiestSpan(starts, per) {
  const sorted = starts.map((start) => [start, 1].flat()).sort((a, b) => a[0] - b[0]);
  let [most, sum, oldest] = [0, 0, 0];
  for (const [time, amount] of sorted) {
    sum += amount;
    while (sorted[oldest][0] + per <= time) sum -= sorted[oldest++][1];
    most = Math.max(most, sum);
  }
  return most;
}
