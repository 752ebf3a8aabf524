// Which attributes each change of a QP's state takes, and their ranges.
import { checkInteger, invalidArgument, VerblineError } from '../errors.js';
import { PATH_MTUS, QUEUE_PAIR_STATES, type QueuePairAttributes, type QueuePairState } from '../verbs/queue-pair.js';
import { IpAddress } from '../wire/ip-address.js';
import { LIMITS } from './limits.js';

type Name = Exclude<keyof QueuePairAttributes, 'state'>;

interface Transition {
  readonly required?: readonly Name[];
  readonly optional?: readonly Name[];
}

const WHILE_SENDING: Transition = { optional: ['access', 'minRnrTimer'] };

/** Any state also goes to RESET, and any but RESET to ERR, with no attributes. */
const TRANSITIONS: Partial<Record<QueuePairState, Partial<Record<QueuePairState, Transition>>>> = {
  RESET: { INIT: { optional: ['access'] } },
  INIT: {
    INIT: { optional: ['access'] },
    RTR: {
      required: ['peerAddress', 'peerQpNumber', 'pathMtu', 'receivePsn', 'responderResources', 'minRnrTimer'],
      optional: ['access'],
    },
  },
  RTR: { RTS: { ...WHILE_SENDING, required: ['sendPsn', 'timeout', 'retryCount', 'rnrRetryCount', 'initiatorDepth'] } },
  RTS: { RTS: WHILE_SENDING, SQD: {} },
  SQD: {
    RTS: WHILE_SENDING,
    SQD: {
      optional: [
        'access',
        'minRnrTimer',
        'timeout',
        'retryCount',
        'rnrRetryCount',
        'initiatorDepth',
        'responderResources',
      ],
    },
  },
};

const MAXIMA: Partial<Record<Name, number>> = {
  peerQpNumber: 0xff_ffff,
  receivePsn: 0xff_ffff,
  sendPsn: 0xff_ffff,
  responderResources: LIMITS.maxReadDepth,
  initiatorDepth: LIMITS.maxReadDepth,
  minRnrTimer: 31,
  timeout: 31,
  retryCount: 7,
  rnrRetryCount: 7,
};

export function wrongState(qpNumber: number, state: QueuePairState, action: string, nextStep: string): VerblineError {
  return new VerblineError('RDMA_WRONG_STATE', {
    problem: `QP ${qpNumber} is in ${state}, and cannot ${action}.`,
    nextStep,
    facts: { qpNumber, state },
  });
}

function checkValue(name: Name, value: unknown, local: IpAddress): void {
  const maximum = MAXIMA[name];
  if (maximum !== undefined) checkInteger(name, value, 0, maximum);
  if (name === 'pathMtu' && !PATH_MTUS.some((mtu) => mtu === value)) {
    throw invalidArgument(name, `pathMtu is ${value}.`, `Choose from ${PATH_MTUS.join(', ')}.`);
  }
  if (name === 'peerAddress') parsePeerAddress(name, value as string, local);
}

export function parsePeerAddress(name: string, text: string, local: IpAddress): IpAddress {
  const peer = IpAddress.parse(text);
  if (peer === undefined || peer.isUnspecified) {
    throw invalidArgument(name, `${name} is ${JSON.stringify(text)}.`, "Give the peer's IP address or GID.");
  }
  if (peer.isV4 !== local.isV4) {
    throw invalidArgument(
      name,
      `${name} ${peer} and the device's address ${local} are of different IP versions.`,
      'Open the device on an address of the same version.',
    );
  }
  return peer;
}

/** Throws an error that names the state or the attribute, unless the change is allowed. */
export function checkModification(
  qpNumber: number,
  from: QueuePairState,
  attributes: QueuePairAttributes,
  local: IpAddress,
): void {
  const { state: to = from, ...rest } = attributes;
  if (!QUEUE_PAIR_STATES.includes(to)) {
    throw invalidArgument('state', `state is ${JSON.stringify(to)}.`, `Choose from ${QUEUE_PAIR_STATES.join(', ')}.`);
  }
  const allowed = { ...TRANSITIONS[from], RESET: {}, ...(from === 'RESET' ? {} : { ERR: {} }) };
  const transition: Transition | undefined = allowed[to];
  if (transition === undefined) {
    throw wrongState(qpNumber, from, `go to ${to}`, `From there it can go to ${Object.keys(allowed).join(', ')}.`);
  }
  const { required = [], optional = [] } = transition;
  const given = Object.entries(rest).filter(([, value]) => value !== undefined) as [Name, unknown][];
  const step = `The step from ${from} to ${to}`;
  const missing = required.filter((name) => rest[name] === undefined);
  if (missing.length > 0)
    throw invalidArgument(
      missing[0]!,
      `${step} of QP ${qpNumber} lacks ${missing.join(', ')}.`,
      `It needs ${required.join(', ')}.`,
    );
  const taken = [...required, ...optional];
  for (const [name, value] of given) {
    if (!taken.includes(name)) {
      throw invalidArgument(
        name,
        `${step} of QP ${qpNumber} does not take ${name}.`,
        `It takes ${taken.join(', ') || 'no attributes'}.`,
      );
    }
    checkValue(name, value, local);
  }
}
