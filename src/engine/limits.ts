import type { DeviceLimits } from '../verbs/index.js';

export const LIMITS: DeviceLimits = {
  maxQueuePairs: 65_536,
  maxQueueDepth: 32_767,
  maxSegments: 32,
  maxInlineBytes: 1024,
  maxCompletionQueues: 65_536,
  maxCompletions: 4_194_303,
  maxProtectionDomains: 65_536,
  maxRegions: 1_048_576,
  maxMessageBytes: 2 ** 31,
  maxReadDepth: 128,
  maxAddressHandles: 1_048_576,
  maxSharedReceiveQueues: 65_536,
  maxMulticastGroups: 256,
};
