/** A sleep that can be cut short, at a fraction of the cost of an aborted timer. */
export class WakeSignal {
  hasRung = false;
  private endSleep: (() => void) | undefined;

  reset(): void {
    this.hasRung = false;
  }

  ring(): void {
    this.hasRung = true;
    this.endSleep?.();
  }

  rung(): Promise<void> {
    return this.hasRung ? Promise.resolve() : new Promise((resolve) => (this.endSleep = resolve));
  }

  async sleep(ms: number): Promise<void> {
    const timer = setTimeout(() => this.endSleep?.(), ms);
    await this.rung();
    clearTimeout(timer);
  }
}
