/** Makes this process take the date and time from `now`. */
export function fakeDate(now) {
  globalThis.Date = class extends Date {
    constructor(...args) {
      super(...(args.length > 0 ? args : [now()]));
    }

    static now = now;
  };
}
