import type { DeviceEvent, QueuePairType } from '../../verbs/index.js';
import { type Fields, struct } from '../struct.js';
import type { EventSource } from './events.js';
import type { GivenAttributes } from './queue-pair-attributes.js';

export const CAPACITY = struct({
  sends: 'u32',
  receives: 'u32',
  sendSegments: 'u32',
  receiveSegments: 'u32',
  inlineBytes: 'u32',
});

/** What a program has said about a QP, for ibv_query_qp to say back. */
export class QueuePairRecord {
  attributes: GivenAttributes = {};

  constructor(
    readonly type: QueuePairType,
    readonly capacity: Fields<typeof CAPACITY>,
    readonly signalsAll: number,
    readonly events: EventSource,
  ) {}

  notify(type: DeviceEvent['type']): void {
    if (type !== 'SQ_DRAINED' || this.attributes.EN_SQD_ASYNC_NOTIFY) this.events.sendAsync(type);
  }
}
