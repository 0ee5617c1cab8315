// It has no guard: each inclusion looks at NDEBUG again.
#undef assert

#ifdef NDEBUG
#define assert(test) ((void)0)
#else
#define assert(test) \
  ((test) ? (void)0 : __assertfail(#test, __FILE__, __LINE__, __PRETTY_FUNCTION__, sizeof(char)))
#endif
