#pragma once

#include "vector.h"

// What Python calls: it takes a pool and its arguments, and returns 0, or 1 if memory ran out.
#ifdef _WIN32
#define EXPORT __declspec(dllexport)
#else
#define EXPORT __attribute__((visibility("default")))
#endif

typedef struct Pool Pool;
typedef void Task(const void *job, word index);

// Runs tasks 0 to count - 1, and returns when all are done. `cost` is about how many multiplications they make in all.
void share(Pool *pool, Task *task, const void *job, word count, word cost);
