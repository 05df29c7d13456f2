/* The C++ runtime's unwinder asks the loader about each frame, and allocates the exception. */
#include <stdexcept>
#include <string>

extern "C" void *plugin_entry(size_t size) {
    try {
        throw std::runtime_error(std::string(100 + size, 'x'));
    } catch (const std::exception &) {
        return nullptr;
    }
}
