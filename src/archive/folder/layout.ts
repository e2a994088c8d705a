// Where things are, relative to the folder. No name comes from a message. docs/archive-format.md describes each file.

export const FORMAT = 1;

export const MARKER = 'archive.json';
export const MARKER_DRAFT = /^\.archive\.json\.[\da-f]{16}$/;
export const SEGMENTS = 'segments';
export const MARKS = 'marks';
export const UNFINISHED = 'unfinished';

export const MANIFEST = 'manifest.json';
export const MESSAGES = 'messages.jsonl.gz';
export const IDS = 'ids.txt';
export const SUMS = 'SHA256SUMS';
export const PARTS = 'parts';

/** Segments in a group, which is one directory. Seven years of one every ten minutes make 369 groups. */
export const GROUP_SIZE = 1000;
export const GROUP_NAME = /^\d{6}$/;
export const SEGMENT_NAME = /^\d{9}$/;

export function padded(number: number): string {
  return String(number).padStart(9, '0');
}

export function groupOf(number: number): number {
  return Math.floor(number / GROUP_SIZE);
}

export function groupPath(group: number): string {
  return `${SEGMENTS}/${String(group).padStart(6, '0')}`;
}

export function summaryPath(group: number): string {
  return `${groupPath(group)}/summary.json`;
}

export function segmentPath(number: number, file?: string): string {
  return `${groupPath(groupOf(number))}/${padded(number)}${file === undefined ? '' : `/${file}`}`;
}

/** The folder's absolute path, and its archive's id unless the marker is damaged. */
export interface Root {
  readonly path: string;
  readonly archive: string | undefined;
}
