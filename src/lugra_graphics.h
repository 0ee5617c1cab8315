/* lugra's calls for sharing buffers and images with OpenGL and Vulkan. The rules at the top of
 * lugra.h hold here too. This header needs no header of OpenGL or Vulkan, and the library links
 * neither.
 *
 * You *attach* a buffer or image once, and get an ordinary array or texture: a *graphics object*.
 * It belongs to your drawing, except between lugra_graphics_acquire() and
 * lugra_graphics_hand_back(). At any other time a graph may record commands on it, but a command,
 * read or graph launch that would use it is LUGRA_INVALID.
 *
 * A graphics object has no fixed address or handles, so you cannot export it. If OpenGL moves it,
 * its views and the graphs that use it follow. */
#ifndef LUGRA_GRAPHICS_H
#define LUGRA_GRAPHICS_H

#include "lugra.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef struct lugra_semaphore lugra_semaphore;

/* ---- OpenGL ---------------------------------------------------------------------------------- */

/* The OpenGL context must be current in every call that names one of its objects. It needs OpenGL
 * 4.5 or ARB_direct_state_access. lugra leaves its bindings and other state as they were.
 *
 * Where the device cannot share memory with that context, each hand-over copies the object through
 * the host's memory, and handing back waits for the commands that write it. */

typedef enum lugra_gl_access {
  LUGRA_GL_READ_WRITE,
  LUGRA_GL_READ_ONLY,    /* lugra refuses to write it */
  LUGRA_GL_WRITE_DISCARD /* its contents are undefined after each acquire, so write all of it */
} lugra_gl_access;

typedef struct lugra_gl_object {
  unsigned name; /* the buffer's or texture's GLuint */
  /* Finds OpenGL's functions, as eglGetProcAddress() or glfwGetProcAddress() does. */
  void (*(*get_proc_address)(const char *name))(void);
  lugra_gl_access access;
  bool copy; /* copy it even if the device could share it */
} lugra_gl_object;

/* Makes a contiguous array of the type and shape in `desc`, from byte `offset` of a buffer on. */
lugra_status lugra_gl_attach_buffer(lugra_context *context, const lugra_gl_object *buffer,
                                    size_t offset, const lugra_array_desc *desc,
                                    lugra_array **array);
/* Makes a texture over level 0 of a 2-D, rectangle, 3-D, 2-D array or cube map texture. Its format
 * has 1, 2 or 4 channels of 8, 16 or 32 bits, and decides the type and shape: GL_RGBA8 gives u8
 * {height, width, 4}. `sampling` may be NULL, and only its `filter`, `address`, `normalized` and
 * `as_float` are read. While it is attached, upload with glTexSubImage*(), because NVIDIA's driver
 * refuses glTexImage*(). */
lugra_status lugra_gl_attach_texture(lugra_context *context, const lugra_gl_object *image,
                                     const lugra_texture_desc *sampling, lugra_texture **texture);
/* Says why a graphics object is copied at each hand-over. It returns NULL if the object is shared.
 * The text lasts as long as the object. */
const char *lugra_gl_why_copied(const void *object);

/* ---- Vulkan ---------------------------------------------------------------------------------- */

/* These calls need an NVIDIA GPU, and are otherwise LUGRA_UNAVAILABLE. Choose the VkPhysicalDevice
 * whose deviceUUID is lugra_device_info.uuid. A file descriptor must be of the handle type
 * OPAQUE_FD. lugra duplicates it, so you close yours whether or not the call succeeds. */

/* Where a VkBuffer or VkImage is bound. */
typedef struct lugra_vulkan_memory {
  int fd;         /* from vkGetMemoryFdKHR() */
  size_t size;    /* the allocationSize of the whole VkDeviceMemory */
  size_t offset;  /* of the buffer or image in that */
  bool dedicated; /* it was allocated with a VkMemoryDedicatedAllocateInfo */
} lugra_vulkan_memory;

/* Makes a contiguous array of the type and shape in `desc`. */
lugra_status lugra_vulkan_attach_buffer(lugra_context *context, const lugra_vulkan_memory *memory,
                                        const lugra_array_desc *desc, lugra_array **array);

typedef struct lugra_vulkan_image {
  lugra_vulkan_memory memory;
  int levels;            /* its mipLevels; default: 1 */
  bool color_attachment; /* its usage has VK_IMAGE_USAGE_COLOR_ATTACHMENT_BIT */
} lugra_vulkan_image;

/* Makes a texture over level 0 of an image with optimal tiling and one sample. `desc` must give the
 * image's own format and extent, which lugra cannot check. Keep the image in
 * VK_IMAGE_LAYOUT_GENERAL while lugra has it. */
lugra_status lugra_vulkan_attach_image(lugra_context *context, const lugra_vulkan_image *image,
                                       const lugra_texture_desc *desc, lugra_texture **texture);
/* Imports a binary or timeline semaphore, whose `fd` is from vkGetSemaphoreFdKHR(). A binary one
 * serves either for acquiring or for handing back, but not for both. */
lugra_status lugra_vulkan_semaphore(lugra_context *context, int fd, bool timeline,
                                    lugra_semaphore **semaphore);

/* ---- Handing over ---------------------------------------------------------------------------- */

typedef struct lugra_handover {
  void *const *objects; /* graphics objects; a view stands for its whole object */
  int count;
  lugra_semaphore *semaphore; /* for Vulkan; may be NULL */
  uint64_t value;             /* of a timeline semaphore */
} lugra_handover;

/* Gives the objects to lugra. Commands on them, on any stream, then run after the OpenGL calls that
 * you have made so far, and after the semaphore is signalled. Submit the signal of a binary
 * semaphore before this call. With no semaphore, your Vulkan work on the objects must have ended.
 */
lugra_status lugra_graphics_acquire(lugra_stream *stream, const lugra_handover *handover);
/* Gives the objects back. Your later OpenGL calls, and the semaphore's signal, then come after all
 * commands on them. With no semaphore, the call waits for the commands on Vulkan's objects. */
lugra_status lugra_graphics_hand_back(lugra_stream *stream, const lugra_handover *handover);
/* Waits for the commands on an object, and ends the sharing. You may then delete the buffer or
 * image, even if a script or graph still holds the object, which nothing can use again. If the
 * object has not been handed back, its contents are undefined. This does not release your
 * reference. */
lugra_status lugra_graphics_detach(void *object);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
