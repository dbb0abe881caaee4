/* Reads lines of orders with semicolons between, and prints the last result or the first error. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <pathwarden.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define ON(name, result)         \
	if (!strcmp(verb, name)) \
	return (result)

/* A place is a file, an IP address and a port, or the port alone on loopback. */
static int open_socket(const char *place, const char *port, int protocol, int listens)
{
	struct sockaddr_in ipv4 = { AF_INET, htons(atoi(port ?: place)), { htonl(INADDR_LOOPBACK) } };
	struct sockaddr_in6 ipv6 = { AF_INET6, ipv4.sin_port };
	struct sockaddr_un file = { AF_UNIX };
	struct sockaddr *address = (struct sockaddr *)&ipv4;
	socklen_t length = sizeof(ipv4);
	int made, yes = 1;

	if (*place == '/') {
		strncpy(file.sun_path, place, sizeof(file.sun_path) - 1);
		address = (struct sockaddr *)&file, length = sizeof(file);
	} else if (port && !inet_pton(AF_INET, place, &ipv4.sin_addr)) {
		inet_pton(AF_INET6, place, &ipv6.sin6_addr);
		address = (struct sockaddr *)&ipv6, length = sizeof(ipv6);
	}
	made = socket(address->sa_family, SOCK_STREAM, protocol);
	if (!listens)
		return connect(made, address, length) ?: made;
	unlink(file.sun_path);
	setsockopt(made, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes));
	return bind(made, address, length) ?: listen(made, 64) ?: made;
}

/* With no descriptor to pass, it takes one. */
static int hand(int via, int passed)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(int))];
	} control = { { CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS } };
	char byte = 0;
	struct iovec data = { &byte, 1 };
	struct msghdr message = { nullptr, 0, &data, 1, &control, sizeof(control) };

	memcpy(CMSG_DATA(&control.header), &passed, sizeof(int));
	if ((passed < 0 ? recvmsg(via, &message, 0) : sendmsg(via, &message, 0)) < 0)
		return -1;
	memcpy(&passed, CMSG_DATA(&control.header), sizeof(int));
	errno = EPERM;
	return message.msg_flags & MSG_CTRUNC ? -1 : passed;
}

static int burn(long milliseconds)
{
	clock_t until = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);

	while (clock() < until)
		for (volatile int round = 0; round < 2000; round++)
			;
	return 0;
}

/* How many ways of changing a buffer work. */
static int scribble(int buffer)
{
	char name[32];
	int reopened, worked = 0;

	snprintf(name, sizeof(name), "/proc/self/fd/%d", buffer);
	reopened = open(name, O_RDWR);
	worked += pwrite(reopened, "x", 1, 0) == 1;
	worked += mmap(nullptr, 1, PROT_WRITE, MAP_SHARED, reopened, 0) != MAP_FAILED;
	worked += !mprotect(mmap(nullptr, 1, PROT_READ, MAP_SHARED, reopened, 0), 1, PROT_WRITE);
	worked += !fallocate(reopened, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, 1);
	return worked + !ftruncate(reopened, 0);
}

static int first_byte(int buffer)
{
	const void *data;
	size_t size;
	int byte = iobuffer_map(buffer, &data, &size) ?: *(const char *)data;

	return byte < 0 ? byte : munmap((void *)data, size) ?: byte;
}

static int await(pid_t child)
{
	int status;

	return waitpid(child, &status, 0) < 0 ? -1 : WEXITSTATUS(status);
}

static void *rest(void *)
{
	pause();
	return nullptr;
}

static int obey(const char **words)
{
	static char *draft, bytes[256];
	const char *verb = words[0];
	int first = atoi(words[1] ?: "0"), made;
	pthread_t thread;

	ON("listen", open_socket(words[1], words[2], 0, 1));
	ON("listen-mptcp", open_socket(words[1], words[2], IPPROTO_MPTCP, 1));
	ON("connect", open_socket(words[1], words[2], 0, 0));
	ON("connect-mptcp", open_socket(words[1], words[2], IPPROTO_MPTCP, 0));
	ON("accept", accept(first, nullptr, nullptr));
	ON("read", read(first, bytes, words[2] ? atoi(words[2]) : sizeof(bytes)));
	ON("probe", recv(first, bytes, 1, MSG_DONTWAIT) < 0 && errno == EAGAIN);
	ON("write", write(first, "x", 1));
	ON("close", close(first));
	ON("pass", hand(first, atoi(words[2])));
	ON("take", hand(first, -1));
	ON("burn", burn(first));
	ON("thread", pthread_create(&thread, nullptr, rest, nullptr));
	ON("nap", usleep(first * 1000));
	ON("open", open(words[1], words[2] ? O_WRONLY | O_CREAT : O_RDONLY, 0600));
	ON("signal", kill(first, 0));
	ON("call", syscall(first, atol(words[2] ?: "0"), 0, 0, 0));
	ON("uid", geteuid());

	ON("enter", path_enter(first));
	ON("leave", path_leave());
	ON("create", path_create(words[1], words + 2));
	ON("destructor", path_destructor(words[1], words[2], words[3]));
	ON("explain", strstr(path_error(), words[1]) != nullptr);
	ON("handoff", await(path_handoff(words[1], words + 2)));
	ON("allocate", (made = iobuffer_allocate(first, (void **)&draft)) < 0 ? -1 : (*draft = 42, made));
	ON("lock", iobuffer_lock(first, draft));
	ON("look", first_byte(first));
	ON("scribble", scribble(first));
	ON("associate", iobuffer_associate(first));
	ON("dissociate", iobuffer_dissociate(first));
	abort();
}

int main()
{
	char line[1024];

	while (fgets(line, sizeof(line), stdin)) {
		int result = 0;

		for (char *left = line, *order; result >= 0 && (order = strsep(&left, ";"));) {
			const char *words[16] = { strtok(order, " \n") };

			for (int at = 1; at < 15 && (words[at] = strtok(nullptr, " \n")); at++)
				;
			result = obey(words);
		}
		dprintf(STDOUT_FILENO, "%d\n", result < 0 ? -errno : result);
	}
}
