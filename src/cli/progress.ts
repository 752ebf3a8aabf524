import type { CopyProgress } from '../nfs/client/types.js';
import { formatBytes } from './output.js';

const REDRAW_MS = 100;
const BAR_CELLS = 24;
const ERASE_LINE = '\r\x1b[K';

export interface ProgressBar {
  update(progress: CopyProgress): void;
  /** Takes the bar off the screen until the next update. */
  clear(): void;
}

/** One line, cut to fit `columns`. */
export function progressLine({ bytes, totalBytes, files }: CopyProgress, seconds: number, columns: number): string {
  const share = totalBytes > 0 ? bytes / totalBytes : 1;
  const speed = bytes / Math.max(seconds, 0.001);
  const parts = [
    `[${'#'.repeat(Math.floor(share * BAR_CELLS)).padEnd(BAR_CELLS, '-')}]`,
    `${Math.floor(share * 100)}%`.padStart(4),
    `${formatBytes(bytes)} of ${formatBytes(totalBytes)}`,
    `${formatBytes(speed)}/s`,
  ];
  if (files > 1) parts.push(`${files} files`);
  else if (speed > 0) parts.push(`${Math.ceil((totalBytes - bytes) / speed)} s left`);
  return parts.join('  ').slice(0, columns - 1);
}

/** On stderr, and only if that is a terminal. */
export function createProgressBar(): ProgressBar {
  const { stderr } = process;
  if (!stderr.isTTY) return { update() {}, clear() {} };
  const started = performance.now();
  let drawnAt = -Infinity;
  return {
    update(progress) {
      const now = performance.now();
      if (now - drawnAt < REDRAW_MS) return;
      drawnAt = now;
      stderr.write(ERASE_LINE + progressLine(progress, (now - started) / 1000, stderr.columns || 80));
    },
    clear() {
      if (drawnAt > -Infinity) stderr.write(ERASE_LINE);
      drawnAt = -Infinity;
    },
  };
}
