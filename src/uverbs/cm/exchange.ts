import type { Facts } from '../../errors.js';
import { CommandError } from '../command-error.js';
import type { ConnectionParameters } from './abi.js';

/** What an id and its peer say to each other, from the request on: a connection, or a lookup of a UD QP. */
export interface Exchange {
  accept(parameters: ConnectionParameters): void;
  reject(privateData: Buffer, reason: number): void;
  /** The id is being destroyed. */
  close(): void;
}

export const nothingToAnswer = (): CommandError =>
  new CommandError('EINVAL', 'No request waits on this id: none came, it was answered, or its sender gave up.');

/** A copy, checked against the room in its message. */
export function privateDataOf(
  { privateData, privateDataBytes }: Pick<ConnectionParameters, 'privateData' | 'privateDataBytes'>,
  maxBytes: number,
): Buffer {
  if (privateDataBytes <= maxBytes) return Buffer.from(privateData.subarray(0, privateDataBytes));
  throw new CommandError(
    'EINVAL',
    `private_data_len is ${privateDataBytes}, and this message holds ${maxBytes} bytes.`,
  );
}

/** The private data of the refusal that an error stands for. No length travels, so it fills its field. */
export function refusalData({ privateData = '' }: Facts, privateDataBytes: number) {
  return { privateData: Buffer.from(`${privateData}`, 'hex'), privateDataBytes };
}
