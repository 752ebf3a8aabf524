import { readdirSync, readlinkSync } from 'node:fs';

const FIRST_AFTER_STDIO = 3;

/** What a process's descriptors lead to, as far as we may see. */
function descriptorsOf(pid: number | 'self'): Map<number, string> {
  const targets = new Map<number, string>();
  const attempt = (step: () => unknown): void => {
    try {
      step();
    } catch {
      // It was closed meanwhile, as the listing's own is, or it is another user's.
    }
  };
  attempt(() => {
    for (const name of readdirSync(`/proc/${pid}/fd`))
      attempt(() => targets.set(Number(name), readlinkSync(`/proc/${pid}/fd/${name}`)));
  });
  return targets;
}

/**
 * The descriptors beyond stdio that came through exec, such as make's job server. Node marks the low ones close-on-exec,
 * so they are told from its own by their kind. Call it before opening anything.
 */
export function passedDescriptors(): number[] {
  const own = descriptorsOf('self');
  const targets = [...own.values()];
  const parents = new Set(descriptorsOf(process.ppid).values());
  const isNodes = (target: string): boolean =>
    target.startsWith('anon_inode:') ||
    (target.startsWith('pipe:') && targets.indexOf(target) !== targets.lastIndexOf(target) && !parents.has(target));
  return [...own].filter(([fd, target]) => fd >= FIRST_AFTER_STDIO && !isNodes(target)).map(([fd]) => fd);
}
