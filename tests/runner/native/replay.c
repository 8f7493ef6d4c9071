// Runs the kernels for emulation.py, in a process of their own. A call is words on stdin: which kernel, how many
// buffers and arguments, each buffer's size and bytes, then each argument's buffer (or -1) and offset (or value).
// The buffers come back on stdout.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef int Kernel(void *pool, void *arguments);
Kernel KERNELS;
void *open_pool(int64_t threads);

static int64_t next(void) {
    int64_t word;
    if (fread(&word, sizeof word, 1, stdin) != 1) exit(0);
    return word;
}

int main(void) {
    Kernel *kernels[] = {KERNELS};
    for (void *pool = open_pool(2);;) {
        int64_t which = next(), count = next(), length = next(), sizes[count], arguments[length];
        char *buffers[count];
        for (int i = 0; i < count; i++) {
            sizes[i] = next();
            buffers[i] = malloc(sizes[i]);
            fread(buffers[i], 1, sizes[i], stdin);
        }
        for (int i = 0; i < length; i++) {
            int64_t buffer = next();
            arguments[i] = next() + (buffer < 0 ? 0 : (int64_t)buffers[buffer]);
        }
        if (kernels[which](pool, arguments)) return 1;
        for (int i = 0; i < count; i++) {
            fwrite(buffers[i], 1, sizes[i], stdout);
            free(buffers[i]);
        }
        fflush(stdout);
    }
}
