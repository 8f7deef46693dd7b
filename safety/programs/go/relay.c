#include "_cgo_export.h"

int relay(int depth, int action) {
    if (depth > 0) return relay(depth - 1, action) % 7 + 1;
    callback(action);
    return 0;
}
