import { noRouteError } from '../../verbs/explanations.js';
import { type CmMessage, decodeIpHeader, encodeIpHeader, LookupStatus, UDP_PORT_SPACE } from '../../wire/cm.js';
import type { IpAddress } from '../../wire/ip-address.js';
import type {
  Lane,
  Lookup,
  LookupAnswer,
  LookupCallback,
  LookupQuestion,
  PendingLookup,
  PortBinding,
} from '../transport.js';
import { lookupRefusedError, noDeviceError, timeoutError } from './cm-errors.js';
import { CONNECT_PATIENCE, type HandshakeHost, SLOWEST_RESEND_MS } from './cm-handshake.js';
import { PortTable } from './port-table.js';

/** How long a program may take to answer. */
const DECISION_MS = 60_000;
/** Answers that are remembered, so that a second copy of a question does not reach the program. */
const MAX_REMEMBERED = 4096;
const NO_BYTES = Buffer.alloc(0);
const NO_QP = { qpNumber: 0, queueKey: 0 };

interface Listener {
  readonly backlog: number;
  readonly lane: Lane | undefined;
  unanswered: number;
  onLookup(lookup: Lookup): void;
}

interface OwnLookup {
  readonly peer: IpAddress;
  readonly port: number;
  readonly lane: Lane | undefined;
  finish: LookupCallback;
}

type Host = Pick<HandshakeHost, 'address' | 'alarms' | 'isPortable' | 'random' | 'send'>;

/** rdma_cm's UDP port space: asks, and answers, which UD QP serves a port (SIDR). */
export class LookupService {
  private readonly listeners: PortTable<Listener>;
  private readonly own = new Map<number, OwnLookup>();
  /** Peers' questions, by address and ids. */
  private readonly unanswered = new Set<string>();
  private readonly answers = new Map<string, CmMessage<'answer'>>();

  constructor(private readonly host: Host) {
    this.listeners = new PortTable(host);
  }

  listen(port: number, backlog: number, onLookup: Listener['onLookup'], lane: Lane | undefined): PortBinding {
    return this.listeners.bind(port, { backlog, lane, unanswered: 0, onLookup });
  }

  lookUp(peer: IpAddress, port: number, question: LookupQuestion, onDone: LookupCallback, lane?: Lane): PendingLookup {
    const { host } = this;
    const { privateData } = question;
    const localPort = question.localPort || this.listeners.freePort();
    let requestId = 0;
    while (requestId === 0 || this.own.has(requestId)) requestId = host.random();
    const message: CmMessage = {
      kind: 'lookup',
      transactionId: (BigInt(host.random()) << 32n) | BigInt(requestId),
      requestId,
      partitionKey: 0xffff,
      serviceIdHigh: 0,
      portSpace: UDP_PORT_SPACE,
      port,
      privateData: encodeIpHeader({ source: host.address, sourcePort: localPort, destination: peer, privateData }),
    };
    const { firstMs, totalMs } = CONNECT_PATIENCE;
    const giveUpAtMs = host.alarms.now + totalMs;
    let resendMs = firstMs;
    const send = (): void => {
      if (host.alarms.now >= giveUpAtMs)
        return finish(timeoutError({ address: `${peer}`, port }, totalMs, host.isPortable));
      host.send(peer, message, lane);
      alarm.ringBy(Math.min(host.alarms.now + resendMs, giveUpAtMs));
      resendMs = Math.min(SLOWEST_RESEND_MS, 2 * resendMs);
    };
    const alarm = host.alarms.create(send);
    const cancel = (): void => {
      alarm.cancel();
      this.own.delete(requestId);
    };
    const finish: LookupCallback = (outcome) => {
      cancel();
      onDone(outcome);
    };
    this.own.set(requestId, { peer, port, lane, finish });
    send();
    return { localPort, cancel };
  }

  handle(message: CmMessage<'lookup' | 'answer'>, peer: IpAddress): void {
    if (message.kind === 'lookup') return this.handleQuestion(message, peer);
    const lookup = this.own.get(message.requestId);
    if (!lookup?.peer.equals(peer)) return;
    const { status, qpNumber, queueKey, privateData } = message;
    if (status === LookupStatus.FOUND) lookup.finish({ qpNumber, queueKey, privateData });
    else lookup.finish(lookupRefusedError({ address: `${peer}`, port: lookup.port }, status, privateData));
  }

  laneOf(message: CmMessage<'lookup' | 'answer'>): Lane | undefined {
    return (message.kind === 'lookup' ? this.listeners.get(message.port) : this.own.get(message.requestId))?.lane;
  }

  noteUndelivered(peer: IpAddress, code: string): void {
    if (code === 'EMSGSIZE') return;
    for (const lookup of this.own.values()) {
      if (!lookup.peer.equals(peer)) continue;
      const endpoint = { address: `${peer}`, port: lookup.port };
      lookup.finish(
        code === 'ECONNREFUSED' ? noDeviceError(endpoint) : noRouteError(`${this.host.address}`, `${peer}`, code),
      );
    }
  }

  private handleQuestion(question: CmMessage<'lookup'>, peer: IpAddress): void {
    const { host } = this;
    const { transactionId, requestId, serviceIdHigh, portSpace, port } = question;
    const listener = serviceIdHigh === 0 && portSpace === UDP_PORT_SPACE ? this.listeners.get(port) : undefined;
    const key = `${peer}/${requestId}/${transactionId}`;
    const known = this.answers.get(key);
    if (known !== undefined) return host.send(peer, known, listener?.lane);
    const reply = (status: number, found: LookupAnswer): CmMessage<'answer'> => {
      const service = { serviceIdHigh, portSpace, port };
      const answer: CmMessage = { ...found, kind: 'answer', transactionId, requestId, status, ...service };
      host.send(peer, answer, listener?.lane);
      return answer;
    };
    if (this.unanswered.has(key)) return;
    if (listener === undefined) return void reply(LookupStatus.UNSUPPORTED, { ...NO_QP, privateData: NO_BYTES });
    const header = decodeIpHeader(question.privateData);
    if (header === undefined) return void reply(LookupStatus.REJECTED, { ...NO_QP, privateData: NO_BYTES });
    // Beyond the backlog it gets no answer, and so is sent again.
    if (listener.unanswered >= listener.backlog) return;

    const answer = (status: number, found: LookupAnswer): void => {
      if (!this.unanswered.delete(key)) return;
      listener.unanswered--;
      alarm.cancel();
      this.answers.set(key, reply(status, found));
      if (this.answers.size > MAX_REMEMBERED) this.answers.delete(this.answers.keys().next().value!);
    };
    const lookup: Lookup = {
      localPort: port,
      peer: { address: `${peer}`, port: header.sourcePort },
      privateData: header.privateData,
      onExpired: undefined,
      accept: (found) => answer(LookupStatus.FOUND, found),
      reject: (privateData) => answer(LookupStatus.REJECTED, { ...NO_QP, privateData }),
    };
    const alarm = host.alarms.create(() => {
      lookup.reject(NO_BYTES);
      lookup.onExpired?.();
    });
    alarm.set(DECISION_MS);
    this.unanswered.add(key);
    listener.unanswered++;
    listener.onLookup(lookup);
  }
}
