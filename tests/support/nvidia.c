// Stands in for libnvidia-ml.so.1 and libcuda.so.1. Every answer is read, at each call, from
// $FAKE_NVIDIA/<device>/<field>; a missing file means "not supported". See nvidia.py.
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TIMEOUT = 10, LOST = 15, SYSTEM = -1 };
typedef unsigned long long u64;
typedef intptr_t handle;  // the device's number plus one; MIG slices are numbered from 100

static FILE *field(handle device, const char *name) {
  char path[4096];
  const char *root = getenv("FAKE_NVIDIA") ? getenv("FAKE_NVIDIA") : "/nonexistent";
  if (device == SYSTEM) snprintf(path, sizeof path, "%s/%s", root, name);
  else snprintf(path, sizeof path, "%s/%d/%s", root, (int)device - 1, name);
  return fopen(path, "r");
}

static int has(handle device, const char *name) {
  FILE *file = field(device, name);
  return file && !fclose(file);
}

static int text(handle device, const char *name, char *out, unsigned size) {
  char hang[80];
  snprintf(hang, sizeof hang, "hang_%s", name);
  while (has(device, "hang") || has(device, hang)) usleep(10000);
  if (has(device, "lost")) return LOST;
  FILE *file = field(device, name);
  if (!file) return NOT_SUPPORTED;
  out[fread(out, 1, size - 1, file)] = 0;
  fclose(file);
  return out[0] == '!' ? atoi(out + 1) : OK;  // "!4" is NVML's error 4
}

static int wide(handle device, const char *name, u64 *out) {
  char digits[32];
  int code = text(device, name, digits, sizeof digits);
  if (!code) *out = strtoull(digits, 0, 10);
  return code;
}

static int narrow(handle device, const char *name, unsigned *out) {
  u64 value = 0;
  int code = wide(device, name, &value);
  *out = value;
  return code;
}

int nvmlInitWithFlags(unsigned flags) { unsigned code; narrow(SYSTEM, "init_ms", &code); usleep(1000 * code); narrow(SYSTEM, "init_error", &code); return code; }
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int code) { return "fake error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(SYSTEM, "driver", out, size); }
int nvmlSystemGetCudaDriverVersion(unsigned *out) { return narrow(SYSTEM, "cuda", out); }
int nvmlDeviceGetCount_v2(unsigned *out) { narrow(SYSTEM, "count", out); return OK; }

int nvmlSystemGetProcessName(unsigned pid, char *out, unsigned size) {
  char name[32];
  snprintf(name, sizeof name, "process_%u", pid);
  return text(SYSTEM, name, out, size) ? NOT_FOUND : OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *out) {
  *out = index + 1;
  return has(*out, "lost") ? LOST : OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(handle device, unsigned index, handle *out) {
  *out = 100 * device + index + 1;
  return has(*out, "uuid") ? OK : NOT_FOUND;
}

#define TEXT(function, name) int function(handle d, char *out, unsigned size) { return text(d, name, out, size); }
#define NUMBER(function, name) int function(handle d, unsigned *out) { return narrow(d, name, out); }
TEXT(nvmlDeviceGetName, "name")
TEXT(nvmlDeviceGetUUID, "uuid")
TEXT(nvmlDeviceGetSerial, "serial")
NUMBER(nvmlDeviceGetEnforcedPowerLimit, "power_limit_mw")
NUMBER(nvmlDeviceGetPowerManagementDefaultLimit, "default_power_limit_mw")
NUMBER(nvmlDeviceGetCurrPcieLinkGeneration, "pcie_gen")
NUMBER(nvmlDeviceGetCurrPcieLinkWidth, "pcie_width")
NUMBER(nvmlDeviceGetMaxMigDeviceCount, "mig_slices")

int nvmlDeviceGetTemperatureThreshold(handle d, int kind, unsigned *out) { return narrow(d, kind == 3 ? "max_temperature" : "max_memory_temperature", out); }
int nvmlDeviceGetMarginTemperature(handle d, unsigned *versioned) { return narrow(d, "thermal_margin", versioned + 1); }
NUMBER(nvmlDeviceGetC2cModeInfoV, "c2c")

// Only the older names of these two exist here, as on a driver before R535.
int nvmlDeviceGetTemperature(handle d, int sensor, unsigned *out) { return narrow(d, "temperature", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(handle d, u64 *out) { return wide(d, "reasons", out); }

int nvmlDeviceGetClockInfo(handle d, int kind, unsigned *out) { return narrow(d, kind == 1 ? "sm_clock" : "memory_clock", out); }
int nvmlDeviceGetTotalEccErrors(handle d, int kind, int since, u64 *out) { return wide(d, since ? (kind ? "lifetime_ecc" : "lifetime_corrected_ecc") : (kind ? "ecc" : "corrected_ecc"), out); }
int nvmlDeviceGetRemappedRows(handle d, unsigned *corrected, unsigned *other, unsigned *pending, unsigned *failed) { narrow(d, "remap_pending", pending); narrow(d, "remap_failed", failed); return narrow(d, "remapped_rows", corrected); }
int nvmlDeviceGetMigMode(handle d, unsigned *now, unsigned *next) { *next = 0; return narrow(d, "mig", now); }
int nvmlDeviceGetCudaComputeCapability(handle d, unsigned *major, unsigned *minor) { narrow(d, "minor", minor); return narrow(d, "major", major); }
int nvmlDeviceGetPciInfo_v3(handle d, char *info) { return text(d, "pci", info + 36, 32); }

TEXT(nvmlDeviceGetVbiosVersion, "vbios")
NUMBER(nvmlDeviceGetMaxPcieLinkGeneration, "max_pcie_gen")
NUMBER(nvmlDeviceGetPcieReplayCounter, "pcie_replays")
NUMBER(nvmlDeviceGetRetiredPagesPendingStatus, "retirement_pending")
NUMBER(nvmlDeviceGetComputeMode, "compute_mode")
NUMBER(nvmlDeviceGetPersistenceMode, "persistence_mode")
NUMBER(nvmlDeviceGetVirtualizationMode, "virtualization_mode")
int nvmlDeviceGetGspFirmwareVersion(handle d, char *out) { return text(d, "gsp_firmware", out, 64); }
int nvmlDeviceGetEccMode(handle d, unsigned *now, unsigned *next) { return narrow(d, "ecc_mode", now); }
int nvmlDeviceValidateInforom(handle d) { unsigned unused; return narrow(d, "inforom", &unused); }
int nvmlDeviceGetRepairStatus(handle d, unsigned *status) { return narrow(d, "repair_pending", status + 1); }
int nvmlDeviceGetRetiredPages(handle d, int cause, unsigned *count, u64 *pages) { return narrow(d, cause ? "retired_double_bit" : "retired_single_bit", count); }
int nvmlDeviceGetP2PStatus(handle d, handle other, int kind, unsigned *out) { return narrow(d, "p2p_status", out); }

struct sram { unsigned version; u64 parity, counts[10]; unsigned exceeded; };
int nvmlDeviceGetSramEccErrorStatus(handle d, struct sram *out) {
  narrow(d, "sram_exceeded", &out->exceeded);
  return out->version == (1 << 24 | sizeof *out) ? wide(d, "sram_errors", &out->parity) : 25;
}

// The file `fabric_version` gives the newest form of the answer that the driver knows. The default is 3.
struct fabric { unsigned char cluster[16]; unsigned status, clique, state, mask, summary; };
int nvmlDeviceGetGpuFabricInfo(handle d, struct fabric *out) { narrow(d, "fabric_status", &out->status); return narrow(d, "fabric", &out->state); }
int nvmlDeviceGetGpuFabricInfoV(handle d, unsigned *versioned) {
  struct fabric *out = (struct fabric *)(versioned + 1);
  unsigned newest, asked = *versioned >> 24;
  if (narrow(d, "fabric_version", &newest)) newest = 3;
  if (asked > newest) return newest == 1 ? 13 : 25;
  narrow(d, "fabric_mask", &out->mask);
  if (asked > 2) narrow(d, "fabric_summary", &out->summary);
  return nvmlDeviceGetGpuFabricInfo(d, out);
}

// `nvlinks` has a digit for each link, 1 if it is up. Errors are counted on link 0.
int nvmlDeviceGetNvLinkState(handle d, unsigned link, unsigned *out) {
  char links[64];
  int code = text(d, "nvlinks", links, sizeof links);
  if (code || link >= strlen(links)) return code ? code : 2;
  *out = links[link] == '1';
  return OK;
}
int nvmlDeviceGetNvLinkRemoteDeviceType(handle d, unsigned link, unsigned *out) { return narrow(d, "nvlink_far_end", out); }
int nvmlDeviceGetNvLinkErrorCounter(handle d, unsigned link, unsigned counter, u64 *out) {
  char name[32];
  snprintf(name, sizeof name, "nvlink_counter_%u", counter);
  int code = wide(d, name, out);
  if (link) *out = 0;
  return code;
}

// `xids` lists the Xids so far. An event set gets those that come after it was registered, lost GPU or not.
struct events { handle device; unsigned seen; };
static int nth_xid(handle d, unsigned n, u64 *xid) {
  FILE *file = field(d, "xids");
  int found = file != 0;
  for (unsigned i = 0; found && i <= n; i++) found = fscanf(file, "%llu", xid) == 1;
  if (file) fclose(file);
  return found;
}
int nvmlEventSetCreate(struct events **out) { *out = calloc(1, sizeof **out); return OK; }
int nvmlDeviceRegisterEvents(handle d, u64 kinds, struct events *set) {
  u64 unused;
  for (set->device = d; nth_xid(d, set->seen, &unused);) set->seen++;
  return kinds == 8 ? wide(d, "xids", &unused) : 2;
}
int nvmlEventSetWait_v2(struct events *set, u64 *event, unsigned milliseconds) {
  if (wide(set->device, "xids_are_of", event)) event[0] = set->device;  // a handle
  if (nth_xid(set->device, set->seen, event + 2)) return set->seen++, OK;
  return has(set->device, "lost") ? LOST : TIMEOUT;
}

int nvmlDeviceGetTotalEnergyConsumption(handle d, u64 *out) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  int code = wide(d, "counted_mw", out);
  *out *= now.tv_sec + now.tv_nsec / 1e9;
  return code;
}

struct value { unsigned id, scope; int64_t at, latency; int type, code; u64 value; };
int nvmlDeviceGetFieldValues(handle d, int count, struct value *values) {
  for (int i = 0; i < count; i++) {
    char name[32];
    snprintf(name, sizeof name, "field_%u", values[i].id);
    values[i].code = wide(d, name, &values[i].value);
    if (values[i].scope) values[i].value = 0;
  }
  return OK;
}

// Returns when a process started, in clock ticks since boot, or 0 if there is no such process.
static u64 start_of(unsigned pid) {
  char text[1024], *place = 0;
  snprintf(text, sizeof text, "/proc/%u/stat", pid);
  FILE *file = fopen(text, "r");
  if (!file) return 0;
  if (fgets(text, sizeof text, file)) place = strrchr(text, ')');
  fclose(file);
  for (int skipped = 0; place && skipped < 20; skipped++) place = strchr(place + 1, ' ');
  return place ? strtoull(place, 0, 10) : 0;
}

// A line is "<real PID, or 0 for always> <PID to show, or 0 to hide> <bytes> [<start>]". It counts while the
// process lives. In a long test PIDs are used again, and the start tells the process from its successor.
struct process { unsigned pid; u64 memory; unsigned gpu_instance, compute_instance; };
static unsigned live(handle d, const char *list, struct process *out, unsigned room, u64 *memory) {
  FILE *file = field(d, list);
  unsigned real, shown, count = 0;
  char line[128];
  while (file && fgets(line, sizeof line, file)) {
    u64 bytes, start = 0;
    if (sscanf(line, "%u %u %llu %llu", &real, &shown, &bytes, &start) < 3) continue;
    if (real && (kill(real, 0) || (start && start != start_of(real)))) continue;
    *memory += bytes;
    if (shown && count++ < room) out[count - 1] = (struct process){shown, bytes, -1, -1};
  }
  if (file) fclose(file);
  return count;
}

static int processes(handle d, const char *list, unsigned *count, struct process *out) {
  if (has(d, "lost")) return LOST;
  if (!has(d, list)) return NOT_SUPPORTED;
  u64 unused = 0;
  unsigned room = *count;
  *count = live(d, list, out, room, &unused);
  return *count > room ? INSUFFICIENT_SIZE : OK;
}
#define LIST(kind, name) int nvmlDeviceGet##kind##RunningProcesses_v3(handle d, unsigned *n, struct process *out) { return processes(d, name, n, out); }
LIST(Compute, "compute")
LIST(Graphics, "graphics")
LIST(MPSCompute, "mps")

// While a process of the list `working` lives, the field working_<name> replaces <name>, if it exists.
static int loaded(handle d, const char *name, unsigned *out) {
  char other[64];
  u64 unused = 0;
  snprintf(other, sizeof other, "working_%s", name);
  return narrow(d, has(d, other) && live(d, "working", 0, 0, &unused) ? other : name, out);
}
int nvmlDeviceGetUtilizationRates(handle d, unsigned *out) { return loaded(d, has(d, "stuck") ? "stuck" : "utilization", out); }
int nvmlDeviceGetPowerUsage(handle d, unsigned *out) { return loaded(d, "power_mw", out); }

struct memory { unsigned version; u64 total, reserved, free, used; };
static int memory(handle d, struct memory *out) {
  wide(d, "reserved", &out->reserved);
  live(d, "compute", 0, 0, &out->used);
  live(d, "graphics", 0, 0, &out->used);
  return wide(d, "memory", &out->total);
}
int nvmlDeviceGetMemoryInfo_v2(handle d, struct memory *out) { return has(d, "no_memory_v2") ? NOT_SUPPORTED : memory(d, out); }
int nvmlDeviceGetMemoryInfo(handle d, u64 *out) {
  struct memory all = {0};
  int code = memory(d, &all);
  out[0] = all.total, out[2] = all.used + all.reserved;
  return code;
}

// CUDA shows the GPUs that CUDA_VISIBLE_DEVICES names, unless the file `cuda_shows` names another.
// It numbers them as NVML does, unless the file `cuda_offset` shifts the numbers.
static int initialised;
int cuInit(unsigned flags) { unsigned code; narrow(SYSTEM, "cuda_error", &code); initialised = !code; return code; }
int cuDeviceGetCount(int *count) {
  *count = 1;
  for (const char *at = getenv("CUDA_VISIBLE_DEVICES"); at && *at; at++) *count += *at == ',';
  return initialised ? OK : 3;
}
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return OK; }
// Closing a context removes the file `stuck`, whose number stands in for the utilisation while it exists.
int cuDevicePrimaryCtxRetain(void **context, int device) { return initialised ? OK : 3; }
int cuDevicePrimaryCtxRelease_v2(int device) {
  char uuid[64], path[4096];
  for (int n = 0; !text(n + 1, "uuid", uuid, sizeof uuid); n++) {
    snprintf(path, sizeof path, "%s/%d/stuck", getenv("FAKE_NVIDIA"), n);
    if (!strcmp(uuid, getenv("CUDA_VISIBLE_DEVICES"))) unlink(path);
  }
  return OK;
}
int cuDeviceGetUuid_v2(unsigned char *out, int device) {
  char other[64];
  unsigned offset;
  const char *at = getenv("CUDA_VISIBLE_DEVICES");
  while (device--) at = strchr(at, ',') + 1;
  narrow(SYSTEM, "cuda_offset", &offset);
  if (!text(SYSTEM, "cuda_shows", other, sizeof other)) at = other;
  else if (*at >= '0' && *at <= '9' && !text(atoi(at) + offset + 1, "uuid", other, sizeof other)) at = other;
  at += 4;
  for (int i = 0; i < 16; i++, at += 2) sscanf(at += *at == '-', "%2hhx", out + i);
  return OK;
}
