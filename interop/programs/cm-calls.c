// cm-calls ADDRESS: makes rdma_cm calls, right and wrong, and prints what comes of each. ADDRESS is the device's.
// What it prints on Linux is the right answer.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define SHOW(call) printf("%s: %s\n", #call, (call) ? strerrorname_np(errno) : "ok")
#define MUST(call) ((call) ? (perror(#call), exit(1)) : (void)0)

static const char *own;
static struct rdma_event_channel *near, *far;
static char text[255] = "hello";

static struct sockaddr *at(const char *ip, int port) {
  static struct sockaddr_storage slots[4];
  static int next;
  struct sockaddr_storage *slot = memset(&slots[next++ % 4], 0, sizeof *slot);
  struct sockaddr_in *v4 = (void *)slot;
  struct sockaddr_in6 *v6 = (void *)slot;
  v4->sin_port = htons(port);
  v4->sin_family = strchr(ip, ':') ? AF_INET6 : AF_INET;
  inet_pton(v4->sin_family, ip, v4->sin_family == AF_INET ? (void *)&v4->sin_addr : &v6->sin6_addr);
  return (struct sockaddr *)slot;
}

static const char *name_of(struct sockaddr *address) {
  if (address->sa_family != AF_INET) return address->sa_family ? "other" : "none";
  const char *name = inet_ntoa(((struct sockaddr_in *)address)->sin_addr);
  return strcmp(name, own) ? strdup(name) : "own";
}

static struct rdma_cm_id *new_id(struct rdma_event_channel *channel, enum rdma_port_space space) {
  struct rdma_cm_id *id;
  MUST(rdma_create_id(channel, &id, NULL, space));
  return id;
}

static int set(struct rdma_cm_id *id, int option, int value, size_t size) {
  return rdma_set_option(id, RDMA_OPTION_ID, option, &value, size);
}

static int readable(struct rdma_event_channel *channel, int ms) {
  return poll(&(struct pollfd){channel->fd, POLLIN, 0}, 1, ms);
}

// Prints the next event, and returns its id.
static struct rdma_cm_id *next_event(struct rdma_event_channel *channel) {
  struct rdma_cm_event *event;
  MUST(readable(channel, 20000) != 1 || rdma_get_cm_event(channel, &event));
  struct rdma_cm_id *id = event->id;
  struct rdma_conn_param *conn = &event->param.conn;
  struct rdma_ud_param *ud = &event->param.ud;
  printf("  %s status %d, %d bytes '%s'", rdma_event_str(event->event), event->status, conn->private_data_len,
         conn->private_data_len ? (const char *)conn->private_data : "");
  if (id->ps == RDMA_PS_TCP) {
    printf(", QP %u, depths %d %d, retries %d %d\n", conn->qp_num, conn->responder_resources, conn->initiator_depth,
           conn->retry_count, conn->rnr_retry_count);
  } else {
    char gid[INET6_ADDRSTRLEN];
    inet_ntop(AF_INET6, &ud->ah_attr.grh.dgid, gid, sizeof gid);
    printf(", QP %u, key %x, global %d, port %d, to %s\n", ud->qp_num, ud->qkey, ud->ah_attr.is_global,
           ud->ah_attr.port_num, strstr(gid, own) ? "own" : gid);
  }
  rdma_ack_cm_event(event);
  return id;
}

static void show_id(struct rdma_cm_id *id) {
  printf("  device %d, from %s, to %s, paths %d", id->verbs != NULL, name_of(rdma_get_local_addr(id)),
         name_of(rdma_get_peer_addr(id)), id->route.num_paths);
  if (id->route.num_paths) printf(", has MTU %d, pkey %x", id->route.path_rec->mtu > 0, id->route.path_rec->pkey);
  puts("");
}

static void show_attributes(struct rdma_cm_id *id) {
  for (int state = IBV_QPS_INIT; state <= IBV_QPS_RTS; state++) {
    struct ibv_qp_attr qp = {.qp_state = state};
    int mask;
    if (rdma_init_qp_attr(id, &qp, &mask)) {
      printf("  state %d: %s\n", state, strerrorname_np(errno));
      continue;
    }
    printf("  state %d: mask %x, access %x, key %x, has MTU %d, QP %u, depths %d %d, timers %d %d, retries %d %d, class %d\n",
           state, mask, qp.qp_access_flags & 0xff, qp.qkey, qp.path_mtu > 0, qp.dest_qp_num, qp.max_dest_rd_atomic,
           qp.max_rd_atomic, qp.timeout, qp.min_rnr_timer, qp.retry_cnt, qp.rnr_retry, qp.ah_attr.grh.traffic_class);
  }
}

static struct rdma_cm_id *listener_on(enum rdma_port_space space, int port) {
  struct rdma_cm_id *id = new_id(far, space);
  MUST(rdma_bind_addr(id, at("0.0.0.0", port)) || rdma_listen(id, 1));
  return id;
}

static struct rdma_cm_id *routed_to(enum rdma_port_space space, int port) {
  struct rdma_cm_id *id = new_id(NULL, space);
  MUST(rdma_resolve_addr(id, NULL, at(own, port), 2000) || rdma_resolve_route(id, 2000) || rdma_migrate_id(id, near));
  return id;
}

// Linux takes a QP number that is still known for a stale connection.
static struct rdma_conn_param *offer(int bytes) {
  static struct rdma_conn_param param = {text, 0, 3, 2, 0, 5, 6, 0, 1000};
  param.private_data_len = bytes;
  param.qp_num++;
  return &param;
}

static void binding(void) {
  struct rdma_cm_id *a = new_id(near, RDMA_PS_TCP), *b = new_id(far, RDMA_PS_TCP), *udp = new_id(far, RDMA_PS_UDP);
  SHOW(rdma_bind_addr(a, at("192.0.2.1", 5000)));
  SHOW(rdma_bind_addr(a, at(own, 5000)));
  show_id(a);
  SHOW(rdma_bind_addr(a, at(own, 5001)));
  SHOW(rdma_bind_addr(b, at(own, 5000)));
  SHOW(rdma_bind_addr(b, at("0.0.0.0", 5000)));
  SHOW(rdma_bind_addr(b, at("::", 5000)));
  SHOW(rdma_bind_addr(udp, at(own, 5000)));
  SHOW(rdma_destroy_id(a));
  SHOW(rdma_bind_addr(b, at("127.0.0.1", 5000)));
  show_id(b);

  a = new_id(near, RDMA_PS_TCP), b = new_id(far, RDMA_PS_TCP);
  SHOW(set(a, RDMA_OPTION_ID_REUSEADDR, 1, sizeof(int)) || set(b, RDMA_OPTION_ID_REUSEADDR, 1, sizeof(int)));
  SHOW(rdma_bind_addr(a, at(own, 5002)) || rdma_bind_addr(b, at(own, 5002)));
  SHOW(set(a, RDMA_OPTION_ID_REUSEADDR, 0, sizeof(int)));
  SHOW(rdma_listen(a, 1));
  SHOW(rdma_destroy_id(b) || rdma_listen(a, 1));
  SHOW(rdma_listen(a, 1));
  b = new_id(far, RDMA_PS_TCP);
  SHOW(set(b, RDMA_OPTION_ID_REUSEADDR, 1, sizeof(int)) || rdma_bind_addr(b, at(own, 5002)));

  a = new_id(near, RDMA_PS_TCP), b = new_id(far, RDMA_PS_TCP);
  SHOW(set(a, RDMA_OPTION_ID_AFONLY, 1, sizeof(int)) || rdma_bind_addr(a, at("::", 5003)) || rdma_listen(a, 1));
  SHOW(rdma_bind_addr(b, at("0.0.0.0", 5003)) || rdma_listen(b, 1));
  SHOW(set(a, RDMA_OPTION_ID_AFONLY, 0, sizeof(int)));
  SHOW(set(a, RDMA_OPTION_ID_TOS, 1, sizeof(int)));
  SHOW(set(a, 99, 1, sizeof(int)));
  SHOW(set(udp, RDMA_OPTION_ID_ACK_TIMEOUT, 14, 1));

  a = new_id(near, RDMA_PS_TCP);
  SHOW(rdma_listen(a, 0) || ntohs(rdma_get_src_port(a)) < 32768);
  show_id(a);
}

static void resolving(void) {
  struct rdma_cm_event *event;
  struct rdma_cm_id *id = new_id(near, RDMA_PS_TCP);
  SHOW(rdma_get_cm_event(near, &event));
  SHOW(rdma_resolve_addr(id, at("::", 0), at(own, 5100), 2000));
  SHOW(rdma_resolve_addr(new_id(near, RDMA_PS_TCP), NULL, at("192.0.2.1", 5100), 2000));
  id = new_id(near, RDMA_PS_TCP);
  SHOW(rdma_resolve_addr(id, NULL, at(own, 5100), 2000));
  show_id(next_event(near));
  show_attributes(id);
  SHOW(rdma_connect(id, offer(6)));
  SHOW(rdma_listen(id, 1));
  SHOW(rdma_disconnect(id));
  SHOW(rdma_resolve_route(id, 2000) || readable(near, 5000) != 1);
  SHOW(rdma_migrate_id(id, far) || readable(near, 0));
  show_id(next_event(far));
  SHOW(rdma_resolve_route(id, 2000));
  SHOW(rdma_connect(id, offer(57)));
  SHOW(rdma_connect(routed_to(RDMA_PS_TCP, 5100), offer(56)) || readable(near, 5000) != 1);
  id = next_event(near);
  SHOW(rdma_destroy_id(id));
  id = new_id(near, RDMA_PS_TCP);
  SHOW(rdma_resolve_addr(id, NULL, at(own, 5100), 2000) || readable(near, 5000) != 1);
  SHOW(rdma_destroy_id(id) || readable(near, 0));
}

static void connecting(void) {
  struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, 5200), *client = routed_to(RDMA_PS_TCP, 5200), *server;
  SHOW(set(client, RDMA_OPTION_ID_ACK_TIMEOUT, 15, 1) || rdma_connect(client, offer(6)));
  show_id(server = next_event(far));
  SHOW(rdma_get_dst_port(server) != rdma_get_src_port(client) || ntohs(rdma_get_src_port(server)) != 5200);
  show_attributes(client);
  show_attributes(server);
  SHOW(rdma_connect(client, offer(6)));
  SHOW(rdma_notify(server, IBV_EVENT_COMM_EST));
  struct rdma_conn_param *reply = offer(196);
  reply->responder_resources = 0;
  SHOW(rdma_accept(server, reply));
  reply->responder_resources = 3;
  next_event(near);
  show_attributes(client);
  show_attributes(server);
  SHOW(rdma_establish(client));
  next_event(far);
  SHOW(rdma_notify(server, IBV_EVENT_COMM_EST));
  SHOW(rdma_reject(server, NULL, 0));
  SHOW(rdma_disconnect(client));
  next_event(far);
  SHOW(rdma_disconnect(server));
  next_event(near);
  SHOW(rdma_disconnect(client));
  next_event(near);
  next_event(far);
  show_attributes(client);
  SHOW(rdma_destroy_id(client) || rdma_destroy_id(server));

  puts("The server rejects");
  MUST(rdma_connect(routed_to(RDMA_PS_TCP, 5200), offer(0)));
  server = next_event(far);
  SHOW(rdma_reject(server, text, 149));
  SHOW(rdma_reject(server, text, 6));
  MUST(rdma_destroy_id(next_event(near)) || rdma_destroy_id(server));

  puts("The client rejects the reply");
  MUST(rdma_connect(routed_to(RDMA_PS_TCP, 5200), offer(0)) || rdma_accept(next_event(far), offer(0)));
  SHOW(rdma_reject(client = next_event(near), text, 6));
  MUST(rdma_destroy_id(next_event(far)) || rdma_destroy_id(client));

  puts("The client gives up");
  MUST(rdma_connect(client = routed_to(RDMA_PS_TCP, 5200), offer(0)));
  server = next_event(far);
  SHOW(rdma_destroy_id(client) || readable(far, 500));
  SHOW(rdma_accept(server, offer(0)));
  SHOW(rdma_destroy_id(server));

  puts("The listener goes with a request unread");
  MUST(rdma_connect(routed_to(RDMA_PS_TCP, 5200), offer(0)) || readable(far, 5000) != 1);
  SHOW(rdma_destroy_id(listener) || readable(far, 0));
  MUST(rdma_destroy_id(next_event(near)));
}

static void dying(void) {
  struct rdma_cm_id *listener = listener_on(RDMA_PS_TCP, 5300);
  fflush(stdout);
  struct rdma_conn_param *request = offer(0);
  pid_t child = fork();
  if (child == 0) {
    near = rdma_create_event_channel();
    MUST(rdma_bind_addr(new_id(near, RDMA_PS_TCP), at(own, 5301)) || rdma_connect(routed_to(RDMA_PS_TCP, 5300), request));
    struct rdma_cm_event *event;
    MUST(rdma_get_cm_event(near, &event) || rdma_establish(event->id));
    pause();
  }
  MUST(rdma_accept(next_event(far), offer(0)));
  next_event(far);
  SHOW(rdma_bind_addr(new_id(near, RDMA_PS_TCP), at(own, 5301)));
  MUST(kill(child, SIGKILL) || waitpid(child, NULL, 0) < 0);
  SHOW(rdma_bind_addr(new_id(near, RDMA_PS_TCP), at(own, 5301)));
  MUST(rdma_destroy_id(next_event(far)) || rdma_destroy_id(listener));
}

static void datagrams(void) {
  struct rdma_cm_id *listener = listener_on(RDMA_PS_UDP, 5400), *client = routed_to(RDMA_PS_UDP, 5400), *server;
  show_attributes(client);
  SHOW(rdma_connect(routed_to(RDMA_PS_UDP, 5400), offer(181)));
  SHOW(rdma_connect(client, offer(180)));
  show_id(server = next_event(far));
  SHOW(rdma_get_dst_port(server) != rdma_get_src_port(client));
  SHOW(rdma_accept(server, offer(136)));
  next_event(near);
  SHOW(rdma_accept(server, offer(0)));
  MUST(rdma_connect(routed_to(RDMA_PS_UDP, 5400), offer(0)));
  SHOW(rdma_reject(next_event(far), text, 6));
  next_event(near);
  MUST(rdma_connect(routed_to(RDMA_PS_UDP, 5400), offer(0)));
  SHOW(rdma_destroy_id(next_event(far)));
  next_event(near);
  MUST(rdma_destroy_id(listener) || rdma_connect(routed_to(RDMA_PS_UDP, 5400), offer(0)));
  next_event(near);

  struct rdma_cm_id *member = new_id(near, RDMA_PS_UDP);
  SHOW(rdma_join_multicast(member, at("239.1.2.3", 0), NULL));
  SHOW(rdma_bind_addr(member, at(own, 0)) || rdma_join_multicast(member, at("239.1.2.3", 0), NULL));
  next_event(near);
  SHOW(rdma_join_multicast(member, at("239.1.2.4", 0), NULL) || readable(near, 5000) != 1);
  SHOW(rdma_leave_multicast(member, at("239.1.2.4", 0)) || readable(near, 0));
  SHOW(rdma_join_multicast(member, at("0.0.0.0", 0), NULL));
  SHOW(rdma_leave_multicast(member, at("239.1.2.3", 0)) || rdma_destroy_id(member));
}

// The body is a response's address, then an id.
static int raw(uint32_t number, uint16_t in, uint16_t out, void *response, uint32_t id) {
  struct { uint32_t number; uint16_t in, out; void *response; uint32_t id, rest; } command = {number, in, out, response, id, 0};
  return write(near->fd, &command, sizeof command) < 0;
}

static void bad_commands(void) {
  enum { DESTROY_ID = 1, GET_EVENT = 12, GET_OPTION = 13 };
  char room[512] = {0};
  SHOW(write(near->fd, room, 4) < 0);
  SHOW(raw(1000, 16, 4, room, 0));
  SHOW(raw(GET_OPTION, 16, 4, room, 0));
  SHOW(raw(DESTROY_ID, 100, 4, room, 0));
  SHOW(raw(DESTROY_ID, 16, 0, room, 0));
  SHOW(raw(DESTROY_ID, 16, 4, room, 0x7fffffff));
  MUST(rdma_resolve_addr(new_id(near, RDMA_PS_TCP), NULL, at(own, 1), 2000) || readable(near, 5000) != 1);
  SHOW(raw(GET_EVENT, 8, sizeof room, (void *)8, 0));
  next_event(near);
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  own = argv[1];
  MUST(!(near = rdma_create_event_channel()) || !(far = rdma_create_event_channel()));
  MUST(fcntl(near->fd, F_SETFL, O_NONBLOCK));
  binding();
  resolving();
  connecting();
  dying();
  datagrams();
  bad_commands();
  puts("done");
}
