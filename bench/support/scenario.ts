export interface Settings {
  runs: number;
  /** A count or a duration, at the scale that was asked for. */
  scaled(full: number): number;
  /** Whether the peers that need a program of their own take part. */
  outsiders: boolean;
}

export type Scenario = (settings: Settings) => Promise<void>;
