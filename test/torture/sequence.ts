// The demands that depend on the order of the ledger's lines.

/** First deliveries that came before that of an earlier message with their key. */
export function outOfOrder(lines: string[][]): string[] {
  const places = new Map<string, { key: string; place: number }>();
  lines.forEach(([word, id, key], place) => word === 'queued' && places.set(id, { key, place }));
  const [seen, latest, wrongs] = [new Set<string>(), new Map<string, string>(), [] as string[]];
  for (const [word, id, subscription] of lines) {
    if (word !== 'delivered' || !places.has(id) || seen.has(`${id} ${subscription}`)) continue;
    seen.add(`${id} ${subscription}`);
    const { key, place } = places.get(id);
    const before = latest.get(`${key} ${subscription}`);
    if (before && places.get(before).place > place) wrongs.push(`${subscription}: ${before} before ${id}`);
    latest.set(`${key} ${subscription}`, id);
  }
  return wrongs;
}

/** Confirmed replays without a second delivery that came after the call began. */
export function neverReplayed(lines: string[][]): string[] {
  const [begun, delivered, again] = [new Set<string>(), new Set<string>(), new Set<string>()];
  const confirmed: string[] = [];
  for (const [word, id, subscription] of lines) {
    const delivery = `${id} ${subscription}`;
    if (word === 'replaying') begun.add(delivery);
    if (word === 'replayed') confirmed.push(delivery);
    if (word !== 'delivered') continue;
    if (begun.has(delivery) && delivered.has(delivery)) again.add(delivery);
    delivered.add(delivery);
  }
  return confirmed.filter((delivery) => !again.has(delivery));
}
