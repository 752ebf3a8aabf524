import { CommandError } from '../command-error.js';
import type { EventPipe } from '../event-pipe.js';
import type { CmId } from './cm-id.js';
import type { Membership } from './multicast.js';

export interface CmEvent {
  /** For a request, the listener. */
  readonly id: CmId;
  readonly type: number;
  readonly status?: number;
  /** Encoded, for a connection or for datagrams. */
  readonly parameters?: Buffer;
  /** The new id of a request. */
  readonly child?: CmId;
  readonly membership?: Membership;
}

/** A file's unread events. Its pipe is readable while there are any. */
export class EventQueue {
  private events: CmEvent[] = [];

  constructor(private readonly pipe: EventPipe) {}

  push(event: CmEvent): void {
    this.pipe.setPending(this.events.push(event));
  }

  /** The event stays if `deliver` throws. */
  take(deliver: (event: CmEvent) => void): void {
    try {
      if (this.events[0] === undefined) throw new CommandError('EAGAIN');
      deliver(this.events[0]);
      this.events.shift();
    } finally {
      this.pipe.setPending(this.events.length);
    }
  }

  withdraw(matches: (event: CmEvent) => boolean): CmEvent[] {
    const withdrawn = this.events.filter(matches);
    if (withdrawn.length === 0) return withdrawn;
    this.events = this.events.filter((event) => !matches(event));
    this.pipe.setPending(this.events.length);
    return withdrawn;
  }
}
