package lab

import (
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// ErrClockUnsupported is what SetClock returns on other processors than x86-64.
var ErrClockUnsupported = errors.New("the lab can step clocks only on x86-64")

// SetClock makes the wall clock of the host's present processes, and of those
// that they fork, differ from the machine's by offset.
//
// No namespace covers the wall clock, and Go ignores preloaded libraries. So, as
// a debugger would, it edits each process's private copy of the vDSO. A direct
// system call, as package clock makes for the monotonic clock, sees no step.
func (h *Host) SetClock(offset time.Duration) error {
	if runtime.GOARCH != "amd64" {
		return ErrClockUnsupported
	}
	h.note("setting the clock off by %s", offset)
	frozen, err := h.freeze([]Target{Everything})
	for _, p := range frozen {
		// A process may have ended just before it was frozen.
		if failure := offsetClock(p.pid, offset); !errors.Is(failure, fs.ErrNotExist) && !errors.Is(failure, syscall.ESRCH) {
			err = errors.Join(err, failure)
		}
	}
	return errors.Join(err, h.send(syscall.SIGCONT, frozen))
}

// clockRoutines make the system call, and add seconds to a wall-clock result.
func clockRoutines(offset time.Duration) [][]byte {
	seconds := binary.LittleEndian.AppendUint32(nil, uint32(offset/time.Second))
	call := func(number byte) []byte { return []byte{0xb8, number, 0, 0, 0, 0x0f, 0x05} } // mov eax, number; syscall
	return [][]byte{
		// test edi, edi; jnz ret; add qword [rsi], seconds; ret
		slices.Concat(call(228), []byte{0x85, 0xff, 0x75, 7, 0x48, 0x81, 0x06}, seconds, []byte{0xc3}),
		// test rdi, rdi; jz ret; add qword [rdi], seconds; ret
		slices.Concat(call(96), []byte{0x48, 0x85, 0xff, 0x74, 7, 0x48, 0x81, 0x07}, seconds, []byte{0xc3}),
		// add rax, seconds; test rdi, rdi; jz ret; mov [rdi], rax; ret
		slices.Concat(call(201), []byte{0x48, 0x05}, seconds, []byte{0x48, 0x85, 0xff, 0x74, 3, 0x48, 0x89, 0x07, 0xc3}),
	}
}

// clockSymbols are in the order of clockRoutines.
var clockSymbols = []string{"__vdso_clock_gettime", "__vdso_gettimeofday", "__vdso_time"}

func offsetClock(pid int, offset time.Duration) error {
	symbols, err := vdsoSymbols()
	if err != nil {
		return err
	}
	memory, start, end, err := openVDSO(pid, os.O_WRONLY)
	if err != nil {
		return err
	}
	defer func() { _ = memory.Close() }()
	for i, routine := range clockRoutines(offset) {
		found := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == clockSymbols[i] })
		if found < 0 {
			return fmt.Errorf("the vDSO has no %s", clockSymbols[i])
		}
		// The routine goes in the unused end of the last page, and the entry jumps there.
		const room, jumpSize = 32, 5
		entry, place := start+int64(symbols[found].Value), end-int64(i+1)*room
		if _, err := memory.WriteAt(routine, place); err != nil {
			return err
		}
		if _, err := memory.WriteAt(binary.LittleEndian.AppendUint32([]byte{0xe9}, uint32(place-entry-jumpSize)), entry); err != nil {
			return err
		}
	}
	return nil
}

func vdsoSymbols() ([]elf.Symbol, error) {
	memory, start, end, err := openVDSO(os.Getpid(), os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer func() { _ = memory.Close() }()
	image, err := elf.NewFile(io.NewSectionReader(memory, start, end-start))
	if err != nil {
		return nil, err
	}
	return image.DynamicSymbols()
}

func openVDSO(pid, flag int) (memory *os.File, start, end int64, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return nil, 0, 0, err
	}
	mappings, err := process.ProcMaps()
	if err != nil {
		return nil, 0, 0, err
	}
	for _, mapping := range mappings {
		if mapping.Pathname == "[vdso]" {
			memory, err = os.OpenFile(fmt.Sprintf("/proc/%d/mem", pid), flag, 0)
			return memory, int64(mapping.StartAddr), int64(mapping.EndAddr), err
		}
	}
	return nil, 0, 0, fs.ErrNotExist
}
