// Tells the server the browser's time zone, so that pages, charts and forms all use it.
"use strict";
{
    const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
    const cookie = `cadence_zone=${zone}`;
    const isSet = () => document.cookie.split("; ").includes(cookie);
    const shown = document.currentScript.dataset.shown;
    if (zone && !isSet()) {
        document.cookie = `${cookie}; path=/; max-age=31536000; samesite=lax`;
        if (shown && shown !== zone && isSet()) {
            location.reload();
        }
    }
}
