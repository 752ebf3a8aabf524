// What sockets of every family have in common.
import { lazy, native } from './native.js';

/** `struct cmsghdr`. */
export const CMSG = { length: 0, level: 8, type: 12, data: 16 } as const;

export const socketCalls = lazy(() => {
  const { libc } = native();
  return {
    socket: libc.func('int socket(int, int, int)'),
    bind: libc.func('int bind(int, const void *, uint32_t)'),
    connect: libc.func('int connect(int, const void *, uint32_t)'),
    getsockopt: libc.func('int getsockopt(int, int, int, void *, void *)'),
  };
});
