// Stands in for the two extension types of cupy.cuda.memory. support/pools.py adds the pool.

#include <Python.h>
#include <structmember.h>

typedef struct {
  PyObject ob_base;
  long long ptr, size, device_id;
  PyObject* pool;
} Block;

static void return_to_pool(PyObject* self) {
  Block* block = (Block*)self;
  PyObject* pool = PyObject_CallNoArgs(block->pool);
  if (pool != Py_None) Py_DECREF(PyObject_CallMethod(pool, "free", "LL", block->ptr, block->size));
  Py_DECREF(pool);
  Py_DECREF(block->pool);
  PyObject_Free(self);
}

static PyMemberDef members[] = {{"ptr", T_LONGLONG, offsetof(Block, ptr)},
                                {"size", T_LONGLONG, offsetof(Block, size)},
                                {"device_id", T_LONGLONG, offsetof(Block, device_id)},
                                {"pool", T_OBJECT, offsetof(Block, pool)},
                                {0}};
static PyTypeObject block_type = {PyVarObject_HEAD_INIT(0, 0).tp_name = "PooledMemory",
                                  .tp_basicsize = sizeof(Block), .tp_dealloc = return_to_pool,
                                  .tp_members = members, .tp_new = PyType_GenericNew};
static PyTypeObject pointer_type = {PyVarObject_HEAD_INIT(0, 0).tp_name = "MemoryPointer",
                                    .tp_basicsize = sizeof(PyObject), .tp_new = PyType_GenericNew};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "memory"};

// As in CuPy, the driver is called from this library, and without the GIL.
int call_driver(int (*allocate)(void**, size_t), void** address, size_t bytes) {
  volatile int status = allocate(address, bytes);
  return status;
}

void raise_from_here(PyObject* type, PyObject* arguments) {
  PyObject* error = PyObject_CallObject(type, arguments);
  PyErr_SetObject(type, error);
  Py_DECREF(error);
}

PyObject* PyInit_memory(void) {
  PyObject* module = PyModule_Create(&definition);
  PyModule_AddType(module, &block_type);
  PyModule_AddType(module, &pointer_type);
  return module;
}
