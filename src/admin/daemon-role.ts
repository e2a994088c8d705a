/** Where a daemon stands in the competition for the owner's lease. Its probes and metrics report this. */
export type Role = 'starting' | 'owner' | 'standby' | 'cut off';
