import { CommandError } from '../command-error.js';

/** `field` is the name in libibverbs' structure. */
export function checkRange(field: string, value: number, min: number, max: number): void {
  if (value < min || value > max)
    throw new CommandError('EINVAL', `${field} is ${value | 0}, and this device takes ${min} to ${max}.`);
}

/** What a ring for `entries` really holds. Programs are told that, as by rxe. */
export function ringCapacity(entries: number): number {
  return 2 ** (32 - Math.clz32(entries)) - 1;
}
