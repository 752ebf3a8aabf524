import { closeSync } from 'node:fs';
import { lazy, native, systemError } from './native.js';
import { socketCalls } from './socket-calls.js';

const AF_UNIX = 1;
const SOCK_DGRAM_CLOEXEC = 2 | 0o2000000;
const SIOCGIFMTU = 0x8921;
const IFREQ = { nameBytes: 15, mtu: 16, size: 40 };

const calls = lazy(() => ({
  ...socketCalls(),
  ioctl: native().libc.func('int ioctl(int, unsigned long, void *)'),
}));

/** Asks the kernel, since /sys may show another network namespace's interfaces. */
export function interfaceMtu(name: string): number {
  const request = Buffer.alloc(IFREQ.size);
  request.write(name, 0, IFREQ.nameBytes);
  const fd = calls().socket(AF_UNIX, SOCK_DGRAM_CLOEXEC, 0) as number;
  if (fd < 0) throw systemError('socket');
  try {
    if (calls().ioctl(fd, SIOCGIFMTU, request) !== 0) throw systemError('ioctl');
    return request.readInt32LE(IFREQ.mtu);
  } finally {
    closeSync(fd);
  }
}
