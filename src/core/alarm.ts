/** A sleep that can be cut short, at a fraction of the cost of an aborted timer. */
export class Alarm {
  hasRung = false;
  private endSleep: (() => void) | undefined;

  reset(): void {
    this.hasRung = false;
  }

  ring(): void {
    this.hasRung = true;
    this.endSleep?.();
  }

  async sleep(ms: number): Promise<void> {
    if (this.hasRung) return;
    let timer: NodeJS.Timeout | undefined;
    await new Promise<void>((resolve) => {
      this.endSleep = resolve;
      timer = setTimeout(resolve, ms);
    });
    this.endSleep = undefined;
    clearTimeout(timer);
  }
}
