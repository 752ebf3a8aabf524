import { readdirSync, readFileSync, readlinkSync } from 'node:fs';

/** Processes come and go, and other users' are closed to us. */
function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** Who holds a UDP port on an address (4 or 16 bytes), in words, as far as Linux's /proc tells. */
export function describeUdpOwner(address: Buffer, port: number): string {
  const wanted = Buffer.from(address).swap32().toString('hex').toUpperCase();
  const socket = ['udp', 'udp6']
    .flatMap((table) => attempt(() => readFileSync(`/proc/net/${table}`, 'utf8').split('\n').slice(1)) ?? [])
    .map((line) => line.trim().split(/[\s:]+/))
    .find(
      ([, bound = '', boundPort = '']) =>
        Number.parseInt(boundPort, 16) === port && (bound === wanted || /^0+$/.test(bound)),
    );
  if (socket === undefined) return 'another program';
  const [uid, inode] = [socket[11], socket[13]];
  for (const pid of readdirSync('/proc').filter((name) => /^\d+$/.test(name))) {
    const holds = (fd: string): boolean => attempt(() => readlinkSync(`/proc/${pid}/fd/${fd}`)) === `socket:[${inode}]`;
    if (attempt(() => readdirSync(`/proc/${pid}/fd`))?.some(holds)) {
      const command = attempt(() => readFileSync(`/proc/${pid}/cmdline`, 'utf8')) ?? '';
      return `process ${pid} (${command.replaceAll('\0', ' ').trim().slice(0, 120)})`;
    }
  }
  return socket[1] !== wanted && uid === '0'
    ? "root on every address, as the kernel's rdma_rxe module does"
    : `a process of user ${uid}`;
}
