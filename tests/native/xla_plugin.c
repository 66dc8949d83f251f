// Stands in for XLA's plug-in: PJRT's table over an allocator that takes its pool all at once.
// A buffer is its size, a compiled function its needs, and an error or a failed event its message.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef uintptr_t Word;
typedef struct {
  Word bytes, is_deleted;
} Buffer;
typedef struct {
  Word output, temporaries, donates;
} Function;

static Word table[128] = {sizeof table}, in_use, peak, pool;

static Word take(Word bytes) {
  if (in_use + bytes > pool) {
    char* error = malloc(100);
    sprintf(error, "Out of memory while trying to allocate %lu.00MiB on device 0.", bytes >> 20);
    return (Word)error;
  }
  in_use += bytes;
  if (in_use > peak) peak = in_use;
  return 0;
}

static Word new_buffer(Word bytes) {
  Buffer* buffer = calloc(1, sizeof *buffer);
  buffer->bytes = bytes;
  return (Word)buffer;
}

static Word text(Word* a, const char* value) { return a[3] = (Word)value, a[4] = strlen(value), 0; }
static Word message(Word* a) { return text(a, (const char*)a[2]); }
static Word kind(Word* a) { return text(a, "device"); }
static Word name(Word* a) { return text(a, "jit_step"); }
static Word nothing(Word* a) { return 0; }
static Word one(Word* a) { return a[3] = 1, 0; }
static Word itself(Word* a) { return a[3] = a[2], 0; }
static Word error_of(Word* a) { return a[2]; }
static Word size(Word* a) { return a[3] = ((Buffer*)a[2])->bytes, 0; }
static Word is_deleted(Word* a) { return a[3] = ((Buffer*)a[2])->is_deleted, 0; }
static Word totals(Word* a) { return a[3] = in_use, a[4] = peak, a[20] = pool, a[5] = a[21] = 1, 0; }

static Word needs(Word* a) {
  const Function* f = (Function*)a[2];
  return a[4] = a[5] = f->output, a[6] = f->donates * f->output, a[7] = f->temporaries, 0;
}

static Word delete_buffer(Word* a) {
  Buffer* buffer = (Buffer*)a[2];
  if (!buffer->is_deleted++) in_use -= buffer->bytes;
  return 0;
}

static Word from_host(Word* a) { return a[14] = new_buffer(a[3]), take(a[3]); }

// As in XLA, a failure is in the call's event.
static Word execute(Word* a) {
  const Function* f = (Function*)a[2];
  if (f->donates) delete_buffer((Word[]){0, 0, **(Word**)a[4]});
  const Word error = *(Word*)a[8] = take(f->output + f->temporaries);
  if (!error) in_use -= f->temporaries;
  **(Word**)a[7] = new_buffer(error ? 0 : f->output);
  return 0;
}

Word* GetPjrtApi(void) {
  static Word (*const functions[])(Word*) = {
      [5] = nothing,  [6] = message, [11] = one,    [12] = error_of,      [27] = from_host,
      [36] = nothing, [39] = totals, [41] = kind,   [45] = nothing,       [46] = name,
      [49] = one,     [56] = itself, [60] = execute, [63] = delete_buffer, [69] = size,
      [70] = one,     [71] = one,    [72] = delete_buffer, [73] = is_deleted, [101] = needs};
  if (!table[5]) memcpy(table + 5, functions + 5, sizeof functions - 5 * sizeof *functions);
  if (getenv("PJRT_MAJOR_VERSION")) table[4] = 1;
  return table;
}

// What jaxlib does.

static Word call(int slot, Word* a) { return ((Word(*)(Word*))GetPjrtApi()[slot])(a); }

int is_wrapped(void) { return GetPjrtApi()[60] != (Word)execute; }

int reserve(int (*allocate)(void**, size_t), Word bytes) {
  void* address;
  volatile int status = allocate(&address, pool = bytes);
  return status;
}

Word upload(Word bytes) {
  Word a[15] = {sizeof a, 0, 0, bytes};
  const Word error = call(27, a);
  if (error) call(6, (Word[5]){0, 0, error});
  return a[14];
}

void destroy(Word buffer) { call(63, (Word[]){0, 0, buffer}); }

Word run(Function* function, Word argument) {
  Word output, event, *arguments = &argument, *outputs = &output;
  call(60, (Word[]){0, 0, (Word)function, 0, (Word)&arguments, 1, 1, (Word)&outputs, (Word)&event});
  if (event) call(6, (Word[5]){0, 0, event});
  return output;
}
