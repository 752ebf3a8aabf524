export class RoceCounters {
  packetsSent = 0;
  packetsReceived = 0;
  packetsResent = 0;
  /** Empty duplicates, sent to learn what the peer has and whether it is there. */
  probesSent = 0;
  timeouts = 0;
  sequenceNaksSent = 0;
  sequenceNaksReceived = 0;
  rnrNaksSent = 0;
  rnrNaksReceived = 0;
  duplicateRequests = 0;
  outOfSequenceRequests = 0;
  /** UC and UD messages that were dropped: no receive was posted; a packet was lost; or it was too long, or not allowed. */
  unreceivedMessages = 0;
  incompleteMessages = 0;
  refusedMessages = 0;
  /** UD messages above the MTU, which complete and are not sent. */
  oversizeDatagrams = 0;
  /** Too short or long, of another version, or with an opcode that we do not know. */
  malformedPackets = 0;
  icrcErrors = 0;
  /** For no QP here, from another address than the QP's peer, or with a wrong partition or queue key. */
  strayPackets = 0;
  /** Reports from the network, such as ICMP's "port unreachable". */
  undeliveredPackets = 0;
}
