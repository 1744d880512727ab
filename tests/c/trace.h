// Reads a conformance trace: see tests/traces/README.md.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char text[512], *field[8];
static int line_number;

#define EXPECT(condition)                                            \
    do {                                                             \
        if (!(condition)) {                                          \
            printf("line %d: not %s\n", line_number, #condition);    \
            exit(1);                                                 \
        }                                                            \
    } while (0)

// Splits the next call into `field`.
static int next_call(FILE *trace) {
    do {
        if (!fgets(text, sizeof text, trace)) return 0;
        line_number++;
    } while (text[0] == '#');
    for (int i = 0; i < 8; i++) field[i] = strtok(i == 0 ? text : NULL, "\t\n");
    return 1;
}

static int is(int i, const char *word) { return strcmp(field[i], word) == 0; }

static uint64_t number(int i) { return strtoull(field[i], NULL, 10); }
