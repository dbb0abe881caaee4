/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A CGI script: it answers, or with any argument it runs away and keeps writing the time. It is
 * linked statically, because on the instruction clock a dynamic linker takes most of 2 ms.
 */
#include <time.h>
#include <unistd.h>

int main(int count, char **arguments)
{
	static const char page[] = "Content-Type: text/plain\r\n\r\nHello\n";

	(void)arguments;
	for (struct timespec now; count > 1;) {
		__asm__ volatile(".rept 2000; nop; .endr");
		if (clock_gettime(CLOCK_MONOTONIC, &now) || pwrite(STDOUT_FILENO, &now, sizeof(now), 0) < 0)
			return 1;
	}
	return write(STDOUT_FILENO, page, sizeof(page) - 1) < 0;
}
