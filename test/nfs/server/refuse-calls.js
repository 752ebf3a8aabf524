// Given to `node --import`: puts the process under a seccomp filter, as a container does.
// REFUSE=openat2,fsync:EPERM names the system calls and the error that they give.
import { constants } from 'node:os';
import koffi from 'koffi';

const NUMBERS = {
  openat2: [437, 437],
  faccessat2: [439, 439],
  name_to_handle_at: [303, 264],
  fsync: [74, 82],
  fdatasync: [75, 83],
  syncfs: [306, 267],
  seccomp: [317, 277],
};
const [LOAD_NUMBER, JUMP_IF_EQUAL, RETURN] = [0x20, 0x15, 0x06];
const [RET_ERRNO, RET_ALLOW] = [0x0005_0000, 0x7fff_0000];
const [PR_SET_NO_NEW_PRIVS, SET_MODE_FILTER, ALL_THREADS] = [38, 1, 1];

const numberOf = (name) => NUMBERS[name][process.arch === 'x64' ? 0 : 1];
const instruction = (code, operand, skipIfFalse = 0) => [code | (skipIfFalse << 24), operand];

const [names, error] = process.env.REFUSE.split(':');
const refuse = (name) => [
  ...instruction(JUMP_IF_EQUAL, numberOf(name), 1),
  ...instruction(RETURN, RET_ERRNO | constants.errno[error]),
];
const filter = Uint32Array.of(
  ...instruction(LOAD_NUMBER, 0),
  ...names.split(',').flatMap(refuse),
  ...instruction(RETURN, RET_ALLOW),
);
const program = BigUint64Array.of(BigInt(filter.length / 2), koffi.address(filter));

const libc = koffi.load(null);
libc.func('int prctl(int, long, long, long, long)')(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
if (libc.func('long syscall(long, long, long, void *)')(numberOf('seccomp'), SET_MODE_FILTER, ALL_THREADS, program)) {
  throw new Error(`seccomp failed with errno ${koffi.errno()}`);
}
